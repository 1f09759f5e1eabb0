use super::*;

call!(text::printable, (a: &str) -> String);
call!(text::quoted, (a: &str) -> String);
call!(text::trimmed, (a: &str) -> &str);
call!(text::entries, (a: &str) -> impl Iterator<Item = &str>);
call!(text::joined, [T: Display] (a: impl IntoIterator<Item = T>, b: &str) -> String);
call!(text::nearest_word, ['a] (a: &str, b: impl IntoIterator<Item = &'a str>) -> Option<&'a str>);
call!(text::counted, (a: usize, b: &str) -> String);
call!(text::number_after, (a: &str, b: &str) -> Option<u32>);
call!(text::is_plain_name, (a: &str) -> bool);
call!(text::decoded, (a: &[u8]) -> String);

built!(node::catalog::PciId, vendor: u16, device: u16, class: u16);
traits!(node::catalog::PciId, Clone + Copy + Debug + Deserialize<'static> + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Serialize + Sync);
call!(node::catalog::PciId::card_kind, (a: node::catalog::PciId) -> Option<&'static node::catalog::CardKind>);
call!(node::catalog::PciId::fixed_link, (a: node::catalog::PciId) -> Option<node::catalog::Link>);
call!(node::catalog::PciId::maker, (a: node::catalog::PciId) -> u16);
call!(node::catalog::PciId::is_virtual_function, (a: node::catalog::PciId) -> bool);
call!(node::catalog::PciId::is_nvd_card, (a: node::catalog::PciId) -> bool);
call!(node::catalog::PciId::tiles, (a: node::catalog::PciId) -> usize);
call!(node::catalog::PciId::gpu_vendor, (a: node::catalog::PciId) -> Option<node::catalog::GpuVendor>);

variants!(node::catalog::Link, InfiniBand, Slingshot, OmniPath, Efa, Roce, Iwarp, Usnic);
traits!(node::catalog::Link, Clone + Copy + Debug + Deserialize<'static> + Display + Eq + Ord + PartialEq + PartialOrd + Send + Serialize + Sync);

fields!(node::catalog::CardKind, link: Option<node::catalog::Link>);
traits!(node::catalog::CardKind, Send + Sync);

const _: fn() -> u16 = || node::catalog::ETHERNET;
const _: fn() -> u16 = || node::catalog::INFINIBAND;

variants!(node::catalog::GpuVendor, Nvidia, Amd, Intel);
traits!(node::catalog::GpuVendor, Clone + Copy + Debug + Deserialize<'static> + Display + Eq + Ord + PartialEq + PartialOrd + Send + Serialize + Sync);

const _: fn() -> u16 = || node::catalog::VGA;

traits!(node::nccl_layout::NcclLayout, Debug + Default + Send + Sync);
call!(node::nccl_layout::NcclLayout::parse, (a: &str) -> Result<node::nccl_layout::NcclLayout, String>);
call!(node::nccl_layout::NcclLayout::apply, (a: &node::nccl_layout::NcclLayout, b: &mut node::Node) -> ());

built!(node::Gid, index: u32, value: Ipv6Addr, version: Option<node::RoceVersion>);
traits!(node::Gid, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(node::Gid::parse, (a: u32, b: &str) -> Option<node::Gid>);
call!(node::Gid::subnet, (a: &node::Gid) -> node::Subnet);
call!(node::Gid::is_from_mac, (a: &node::Gid) -> bool);

built!(node::IpNetwork, address: IpAddr, prefix: u8);
traits!(node::IpNetwork, Clone + Copy + Debug + Deserialize<'static> + Display + Eq + Ord + PartialEq + PartialOrd + Send + Serialize + Sync);
call!(node::IpNetwork::parse, (a: &str) -> Option<node::IpNetwork>);

built!(node::PciAddress, domain: u32, bus: u8, device: u8, function: u8);
traits!(node::PciAddress, Clone + Copy + Debug + Deserialize<'static> + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Serialize + Sync);
call!(node::PciAddress::parse, (a: &str) -> Option<node::PciAddress>);

variants!(node::RoceVersion, V1, V2);
traits!(node::RoceVersion, Clone + Copy + Debug + Deserialize<'static> + Eq + Ord + PartialEq + PartialOrd + Send + Serialize + Sync);

built!(node::Subnet, 0: u64);
traits!(node::Subnet, Clone + Copy + Debug + Display + Eq + Ord + PartialEq + PartialOrd + Send + Sync);
const _: fn() = || { node::Subnet::LINK_LOCAL; };
call!(node::Subnet::parse, (a: &str) -> Option<node::Subnet>);

use node::GpuVendor as _;
use node::Link as _;
use node::PciId as _;

traits!(node::CpuListError, Debug + Display + PartialEq + Send + Sync + std::error::Error);

traits!(node::CpuSet, Clone + Debug + Default + Deserialize<'static> + Display + Eq + FromIterator<usize> + FromStr + Hash + PartialEq + Send + Serialize + Sync);
call!(node::CpuSet::from_mask, (a: &str) -> Option<node::CpuSet>);
call!(node::CpuSet::add, (a: &mut node::CpuSet, b: &node::CpuSet) -> ());
call!(node::CpuSet::is_empty, (a: &node::CpuSet) -> bool);
call!(node::CpuSet::intersects, (a: &node::CpuSet, b: &node::CpuSet) -> bool);
call!(node::CpuSet::includes, (a: &node::CpuSet, b: &node::CpuSet) -> bool);
call!(node::CpuSet::contains, (a: &node::CpuSet, b: usize) -> bool);
call!(node::CpuSet::iter, (a: &node::CpuSet) -> impl Iterator<Item = usize> + '_);

built!(node::Location, address: Option<node::PciAddress>, bridges: Vec<u64>, regions: Vec<node::CpuSet>);
traits!(node::Location, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(node::Location::cpus, (a: &node::Location) -> Option<&node::CpuSet>);
call!(node::Location::nearness, (a: &node::Location, b: &node::Location) -> node::Nearness);
call!(node::Location::nearness_to_cpus, (a: &node::Location, b: &node::CpuSet) -> node::Nearness);

variants!(node::Nearness, Unreadable, Regions { 0: usize }, Domain, Bridges { 0: usize });
traits!(node::Nearness, Clone + Copy + Debug + Eq + Ord + PartialEq + PartialOrd + Send + Sync);

call!(node::nearest, [T: Copy] (a: impl IntoIterator<Item = T>, b: impl Fn(T) -> node::Nearness) -> Vec<T>);

built!(node::Node, cards: Vec<node::Card>, gpus: Vec<node::Gpu>, cpus: node::CpuSet, allowed_cpus: node::CpuSet, cores: Arc<Vec<node::CpuSet>>, packages: Vec<node::Region>, numa_nodes: Vec<node::Region>);
traits!(node::Node, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(node::Node::sort, (a: &mut node::Node) -> ());
call!(node::Node::ports_of, (a: &node::Node, b: usize) -> impl Iterator<Item = node::PortId>);
call!(node::Node::port_ids, (a: &node::Node) -> impl Iterator<Item = node::PortId> + '_);
call!(node::Node::port, ['s] (a: &'s node::Node, b: node::PortId) -> &'s node::Port);
call!(node::Node::port_name, (a: &node::Node, b: node::PortId) -> String);
call!(node::Node::port_list, (a: &node::Node, b: &[node::PortId]) -> String);
call!(node::Node::card_list, (a: &node::Node) -> String);
call!(node::Node::card_named, (a: &node::Node, b: &str) -> Option<usize>);
call!(node::Node::is_live, (a: &node::Node, b: node::PortId) -> bool);
call!(node::Node::numa_node_of, (a: &node::Node, b: &node::Location) -> Option<usize>);
call!(node::Node::package_of, (a: &node::Node, b: &node::Location) -> Option<usize>);
call!(node::Node::regions_around, (a: &node::Node, b: node::CpuSet) -> Vec<node::CpuSet>);
call!(node::Node::binding, ['a] (a: &'a node::Node, b: Option<&'a node::CpuSet>) -> Option<&'a node::CpuSet>);
call!(node::Node::has_fabric, (a: &node::Node) -> bool);

built!(node::Region, number: usize, cpus: node::CpuSet);
traits!(node::Region, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(node::Card, name: String, aliases: Vec<String>, id: Option<node::catalog::PciId>, location: node::Location, pci_mbps: Option<u32>, ports: Vec<node::Port>, virtual_function: bool, openable: bool);
traits!(node::Card, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(node::Card::all_names, (a: &node::Card) -> impl Iterator<Item = &str>);
call!(node::Card::has_plain_name, (a: &node::Card) -> bool);
call!(node::Card::unfit, (a: &node::Card, b: &node::Port) -> Option<&'static str>);

built!(node::Port, number: u32, state: node::PortState, link: node::catalog::Link, rate_mbps: Option<u32>, gids: Vec<node::Gid>);
traits!(node::Port, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(node::Port::is_up, (a: &node::Port) -> bool);
call!(node::Port::best_gid, (a: &node::Port) -> Option<&node::Gid>);
call!(node::Port::subnet, (a: &node::Port) -> Option<node::Subnet>);

variants!(node::PortState, Unrecorded, Active, Down, Init, Armed, Unreadable);
traits!(node::PortState, Clone + Copy + Debug + Deserialize<'static> + Display + Eq + PartialEq + Send + Serialize + Sync);
call!(node::PortState::parse, (a: &str) -> node::PortState);

built!(node::Gpu, vendor: node::catalog::GpuVendor, id: node::catalog::PciId, location: node::Location, names: Vec<String>, uuid: Option<String>, runtime_index: Option<u32>, openable: Option<bool>);
traits!(node::Gpu, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(node::Gpu::new, (a: node::catalog::GpuVendor, b: node::catalog::PciId, c: node::Location) -> node::Gpu);

built!(node::PortId, card: usize, port: usize);
traits!(node::PortId, Clone + Copy + Debug + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

call!(vars::split_entry, (a: &[u8]) -> (&[u8], &[u8]));

traits!(vars::Vars, Clone + Debug + Default + PartialEq + Send + Sync);
call!(vars::Vars::from_entries, (a: &[impl AsRef<[u8]>]) -> vars::Vars);
call!(vars::Vars::is_of, (a: &vars::Vars, b: &[impl AsRef<[u8]>]) -> bool);
call!(vars::Vars::get, ['s] (a: &'s vars::Vars, b: &str) -> Option<&'s str>);
call!(vars::Vars::iter, (a: &vars::Vars) -> impl Iterator<Item = (&str, &str)>);
call!(vars::Vars::replace, (a: &mut vars::Vars, b: &str, c: Option<&str>) -> ());
call!(vars::Vars::only, (a: &vars::Vars, b: impl Fn(&str) -> bool) -> vars::Vars);

built!(library::lists::Reading, ports: Vec<node::PortId>, traps: Vec<(String, String)>);
traits!(library::lists::Reading, Debug + Default + PartialEq + Send + Sync);

call!(library::lists::read, (a: &library::Dialect, b: &node::Node, c: &str) -> library::lists::Reading);

fields!(library::Dialect, library: &'static str, variable: &'static str, by_default: bool, node_wide: bool, limit: usize, ruled_out: fn(&vars::Vars) -> Option<&'static str>);
traits!(library::Dialect, Send + Sync);
call!(library::Dialect::drives, (a: &library::Dialect, b: &node::Node, c: node::PortId) -> bool);
call!(library::Dialect::value, (a: &library::Dialect, b: &node::Node, c: &[node::PortId]) -> Option<String>);
call!(library::Dialect::conflict, ['a] (a: &library::Dialect, b: impl Fn(&str) -> Option<&'a str>) -> Option<&'static str>);

const _: fn() -> &'static str = || library::UCX;
const _: fn() -> &'static str = || library::NCCL;
const _: fn() -> &'static [library::Dialect] = || library::DIALECTS;
const _: fn() -> &'static str = || wrote::PORTS;
const _: fn() -> &'static str = || wrote::WROTE;
const _: fn() -> &'static str = || wrote::GPUS_WERE;
const _: fn() -> &'static str = || wrote::BINDING;
const _: fn() -> &'static str = || wrote::BOUND;
const _: fn() -> &'static str = || wrote::PLACED;
const _: fn() -> &'static str = || wrote::FORWARD;
call!(wrote::is_bookkeeping, (a: &str) -> bool);
call!(wrote::unchanged, (a: &vars::Vars) -> impl Iterator<Item = &str>);
call!(wrote::changed, (a: &vars::Vars) -> impl Iterator<Item = &str>);
call!(wrote::is_unchanged, (a: &vars::Vars, b: &str) -> bool);
call!(wrote::take_back, (a: &vars::Vars, b: impl Fn(&str) -> bool) -> (vars::Vars, Vec<String>));

fields!(settings::Assign, gpus: bool, cores: bool, memory: bool, strict_memory: bool, threads: bool, by_flag: bool);
traits!(settings::Assign, Clone + Copy + Debug + Default + PartialEq + Send + Sync);
call!(settings::Assign::any, (a: &settings::Assign) -> bool);

built!(settings::CardEntry, card: settings::CardRef, port: Option<u32>);
traits!(settings::CardEntry, Clone + Debug + PartialEq + Send + Sync);

variants!(settings::CardRef, Number { 0: usize }, Name { 0: String });
traits!(settings::CardRef, Clone + Debug + PartialEq + Send + Sync);

fields!(settings::DeviceFilter, text: String, excluding: bool);
traits!(settings::DeviceFilter, Clone + Debug + Send + Sync);
call!(settings::DeviceFilter::admits, (a: &settings::DeviceFilter, b: &node::Card, c: &node::Port) -> bool);
call!(settings::DeviceFilter::may_admit, (a: &settings::DeviceFilter, b: &node::Card) -> bool);
call!(settings::DeviceFilter::unmatched, ['s] (a: &'s settings::DeviceFilter, b: &node::Node) -> Vec<&'s str>);

traits!(settings::Layer, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(settings::Layer::set, (a: &mut settings::Layer, b: &settings::Setting, c: &str, d: &str) -> ());
call!(settings::Layer::get, ['s] (a: &'s settings::Layer, b: &settings::Setting) -> Option<&'s str>);
call!(settings::Layer::from_vars, (a: &vars::Vars, b: bool) -> settings::Layer);
call!(settings::Layer::from_own_vars, (a: &vars::Vars) -> settings::Layer);
call!(settings::Layer::from_parameter_file, (a: &Path, b: &str) -> settings::Layer);
call!(settings::Layer::from_words, (a: &str, b: impl IntoIterator<Item = impl AsRef<str>>) -> Result<settings::Layer, settings::UnknownSetting>);
call!(settings::Layer::overlay, (a: &mut settings::Layer, b: settings::Layer) -> ());
call!(settings::Layer::from_site_file, (a: &Path, b: &str, c: &str) -> Result<settings::Layer, settings::SiteFileError>);
call!(settings::Layer::set_from, (a: &mut settings::Layer, b: &vars::Vars, c: bool) -> ());
call!(settings::Layer::variables, (a: &settings::Layer) -> impl Iterator<Item = (&'static str, &str)>);
call!(settings::Layer::set_from_parameter_file, (a: &mut settings::Layer, b: &str) -> ());
call!(settings::Layer::parse, (a: &settings::Layer) -> Result<settings::Settings, settings::SettingError>);
call!(settings::Layer::parse_leniently, (a: &settings::Layer) -> (settings::Settings, Option<settings::SettingError>));

traits!(settings::UnknownSetting, Clone + Debug + Display + PartialEq + Send + Sync + std::error::Error);

built!(settings::Layers, site: settings::Layer, launcher: settings::Layer, job: settings::Layer, flags: settings::Layer);
traits!(settings::Layers, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(settings::Layers::folded, (a: &settings::Layers) -> settings::Layer);
call!(settings::Layers::resolve, (a: &settings::Layers) -> Result<settings::Settings, settings::SettingError>);
call!(settings::Layers::resolve_leniently, (a: &settings::Layers) -> (settings::Settings, Option<settings::SettingError>));
call!(settings::Layers::shown, (a: &settings::Layers) -> Vec<settings::Shown>);

fields!(settings::SettingError, setting: &'static str);
traits!(settings::SettingError, Clone + Debug + Display + PartialEq + Send + Sync + std::error::Error);

built!(settings::Shown, name: &'static str, value: String, source: String);
traits!(settings::Shown, Debug + PartialEq + Send + Serialize + Sync);

const _: fn() -> &'static str = || settings::CONFIG;
const _: fn() -> &'static str = || settings::SITE_FILE;

variants!(settings::SiteFileError, Line { place: String, cause: String }, Value { 0: settings::SettingError });
traits!(settings::SiteFileError, Clone + Debug + Display + From<settings::SettingError> + PartialEq + Send + Sync + std::error::Error);

variants!(settings::Kind, Switch, Text, Globs, Path);
traits!(settings::Kind, Clone + Copy + PartialEq + Send + Sync);

fields!(settings::Setting, name: &'static str, variable: &'static str, alias: Option<&'static str>, kind: settings::Kind, default: &'static str, help: &'static str);
traits!(settings::Setting, Send + Sync);
call!(settings::Setting::named, (a: &str) -> Option<&'static settings::Setting>);
call!(settings::Setting::nearest, (a: &str) -> &'static settings::Setting);
call!(settings::Setting::parameter, (a: &settings::Setting) -> String);
call!(settings::Setting::variables, (a: &settings::Setting) -> impl Iterator<Item = &'static str>);
call!(settings::Setting::of_variable, (a: &str) -> Option<&'static settings::Setting>);
call!(settings::Setting::check, (a: &settings::Setting, b: &str) -> Result<(), String>);

const _: fn() -> &'static [settings::Setting] = || settings::TABLE;

variants!(settings::Field, LocalRank, Gpus, Cores, Memory, Cards, Ports);
traits!(settings::Field, Clone + Copy + Debug + PartialEq + Send + Sync);

traits!(settings::Templates, Clone + Debug + Default + PartialEq + Send + Sync);
call!(settings::Templates::is_empty, (a: &settings::Templates) -> bool);
call!(settings::Templates::filled, ['s] (a: &'s settings::Templates, b: impl Fn(settings::Field) -> String) -> impl Iterator<Item = (&'s str, Option<String>)>);

traits!(settings::Globs, Clone + Debug + Default + Send + Sync);
call!(settings::Globs::new, (a: &str) -> settings::Globs);
call!(settings::Globs::matches, (a: &settings::Globs, b: &str) -> bool);

traits!(settings::Libraries, Clone + Debug + Default + Send + Sync);
call!(settings::Libraries::wants, (a: &settings::Libraries, b: &library::Dialect) -> bool);

variants!(settings::Policy, Auto, Gpu, Cpu, RoundRobin, Block, Off);
traits!(settings::Policy, Clone + Copy + Debug + Default + PartialEq + Send + Sync);

use settings::Given as _;
const _: fn() -> &'static str = || settings::PARAMETER_PREFIX;
const _: fn() -> usize = || settings::MAX_VALUE_BYTES;

built!(settings::Settings, include_envars: settings::Globs, exclude_envars: settings::Globs, always_open: bool, priority: i32, compat_nvd: bool, policy: settings::Policy, card_order: Vec<settings::CardEntry>, ports_per_rank: Option<usize>, devices: Option<settings::DeviceFilter>, subnet: Option<node::Subnet>, overwrite: bool, nccl_per_rank: bool, libraries: settings::Libraries, assign: settings::Assign, assign_gpus: bool, env: settings::Templates, observe: bool, nccl_topo_file: Option<PathBuf>, sysfs_root: PathBuf, inventory_file: Option<PathBuf>, report: bool);
traits!(settings::Settings, Clone + Debug + Default + Send + Sync);
call!(settings::Settings::is_off, (a: &settings::Settings) -> bool);

call!(settings::switch, (a: &str) -> Result<bool, String>);
const _: fn() -> u64 = || snapshot::MAX_CAPTURE_BYTES;

open_variants!(snapshot::SnapshotError, Empty, Cut, Foreign, Newer { 0: u64 }, TooLarge, Damaged { 0: String });
traits!(snapshot::SnapshotError, Clone + Debug + Display + PartialEq + Send + Sync + std::error::Error);

built!(snapshot::AbsentGpu, location: node::Location, excluded: bool);
traits!(snapshot::AbsentGpu, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

fields!(snapshot::CardDetails, subsystem: Option<(u16, u16)>, board: Option<String>, physical_function: Option<(node::PciAddress, Option<node::catalog::PciId>)>, device_file: Option<String>, lacks_verbs: bool, gone: bool, manages_nvlink: bool, data_direct: Option<node::PciAddress>, ports: BTreeMap<u32, snapshot::PortDetails>, firmware: Option<String>, pci_link: Option<snapshot::PciLink>);
traits!(snapshot::CardDetails, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

fields!(snapshot::Counters, sent_bytes: Option<u64>, received_bytes: Option<u64>, link_downs: Option<u64>, errors: BTreeMap<String, u64>);
traits!(snapshot::Counters, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(snapshot::DataDirect, address: node::PciAddress, gpu: node::PciAddress);
traits!(snapshot::DataDirect, Clone + Copy + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

fields!(snapshot::GpuDetails, device_file: Option<String>, pci_link: Option<snapshot::PciLink>);
traits!(snapshot::GpuDetails, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(snapshot::PciLink, current: snapshot::PciSpeed, maximum: Option<snapshot::PciSpeed>, slot_maximum: Option<snapshot::PciSpeed>);
traits!(snapshot::PciLink, Clone + Copy + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(snapshot::PciSpeed, megatransfers: u32, lanes: u32);
traits!(snapshot::PciSpeed, Clone + Copy + Debug + Deserialize<'static> + Display + Eq + PartialEq + Send + Serialize + Sync);
call!(snapshot::PciSpeed::mbps, (a: snapshot::PciSpeed) -> u32);

fields!(snapshot::PortDetails, lacks_address: bool, lid: Option<u16>, interface: Option<String>, mtu: Option<u32>, physical_state: Option<String>, counters: snapshot::Counters);
traits!(snapshot::PortDetails, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(snapshot::Interface, name: String, addresses: Vec<node::IpNetwork>, bridge: bool);
traits!(snapshot::Interface, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(snapshot::Route, destination: node::IpNetwork, interface: String);
traits!(snapshot::Route, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(snapshot::Snapshot, host: String, replayed: bool, full_depth: bool, node: node::Node, cards: BTreeMap<String, snapshot::CardDetails>, gpus: Vec<snapshot::GpuDetails>, absent_gpus: Vec<snapshot::AbsentGpu>, data_direct: Vec<snapshot::DataDirect>, memory_kinds: BTreeMap<usize, String>, interfaces: Vec<snapshot::Interface>, routes: Vec<snapshot::Route>, library_variables: BTreeMap<String, snapshot::Configured>, layout: Option<snapshot::Layout>, ignored_paths: Vec<String>, peer_memory: Option<String>, locked_memory: Option<u64>);
traits!(snapshot::Snapshot, Clone + Debug + Default + Deserialize<'static> + From<node::Node> + PartialEq + Send + Serialize + Sync);
call!(snapshot::Snapshot::to_json, (a: &snapshot::Snapshot) -> String);
call!(snapshot::Snapshot::from_json, (a: &[u8]) -> Result<snapshot::Snapshot, snapshot::SnapshotError>);
call!(snapshot::Snapshot::tcp_interfaces, (a: &snapshot::Snapshot) -> impl Iterator<Item = &str>);
call!(snapshot::Snapshot::ip_network, ['s] (a: &'s snapshot::Snapshot, b: node::PortId) -> Option<(&'s snapshot::Interface, node::IpNetwork)>);
call!(snapshot::Snapshot::subnet, (a: &snapshot::Snapshot, b: node::PortId) -> Option<node::Subnet>);
call!(snapshot::Snapshot::card, ['s] (a: &'s snapshot::Snapshot, b: usize) -> &'s snapshot::CardDetails);
call!(snapshot::Snapshot::port, ['s] (a: &'s snapshot::Snapshot, b: node::PortId) -> &'s snapshot::PortDetails);
call!(snapshot::Snapshot::gpu, ['s] (a: &'s snapshot::Snapshot, b: usize) -> &'s snapshot::GpuDetails);
call!(snapshot::Snapshot::configured, ['s] (a: &'s snapshot::Snapshot, b: &str) -> Option<&'s snapshot::Configured>);
call!(snapshot::Snapshot::cpu_memories, (a: &snapshot::Snapshot) -> impl Iterator<Item = &node::Region>);

built!(snapshot::Configured, value: Option<String>, file: String);
traits!(snapshot::Configured, Clone + Debug + Deserialize<'static> + Display + PartialEq + Send + Serialize + Sync);

fields!(snapshot::Layout, file: String);
traits!(snapshot::Layout, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

call!(probe::files::read_text, (a: &Path, b: u64) -> std::io::Result<String>);
call!(probe::files::read_limited, (a: File, b: u64) -> std::io::Result<String>);
call!(probe::files::read_bytes, (a: File, b: u64) -> std::io::Result<Vec<u8>>);
call!(probe::files::write_atomically, (a: &Path, b: &[u8]) -> std::io::Result<()>);
call!(probe::hwloc::discover, () -> Result<node::Node, String>);
call!(probe::hwloc::read, (a: &TopologyObject) -> node::Node);
call!(probe::hwloc::replay, (a: &str) -> Result<node::Node, String>);
const _: fn() -> u64 = || probe::hwloc::MAX_XML_BYTES;
call!(probe::hwloc::replay_requested, () -> Option<PathBuf>);

open_variants!(probe::hwloc::TopologyError, Undiscovered, Empty, Foreign, Cut, Newer, Refused);
traits!(probe::hwloc::TopologyError, Clone + Copy + Debug + Deserialize<'static> + Display + PartialEq + Send + Serialize + Sync + std::error::Error);

call!(probe::hwloc::discover_hardware, () -> Result<probe::Hardware, probe::hwloc::TopologyError>);
call!(probe::hwloc::replay_hardware, (a: &str) -> Result<probe::Hardware, probe::hwloc::TopologyError>);
call!(probe::hwloc::hardware, (a: &TopologyObject) -> probe::Hardware);

built!(probe::nccl_conf::NcclConf, hca_set_in: Option<PathBuf>, topo_file: Option<PathBuf>);
traits!(probe::nccl_conf::NcclConf, Debug + Default + Send + Sync);
call!(probe::nccl_conf::NcclConf::read, (a: Option<&Path>) -> probe::nccl_conf::NcclConf);

call!(probe::process::hostname, () -> String);
call!(probe::process::is_root, () -> bool);
call!(probe::process::binding, () -> Option<node::CpuSet>);
call!(probe::process::affinity, () -> Option<node::CpuSet>);
call!(probe::process::in_slurm_cgroup, () -> bool);
call!(probe::process::environment, () -> Vec<Vec<u8>>);
call!(probe::process::say, (a: &str) -> ());
call!(probe::process::line, (a: &str) -> String);

traits!(probe::Hardware, Clone + Debug + Default + Deserialize<'static> + From<node::Node> + Send + Serialize + Sync);
call!(probe::Hardware::node, (a: &probe::Hardware) -> &node::Node);
call!(probe::Hardware::is_replayed, (a: &probe::Hardware) -> bool);
call!(probe::Hardware::replayed, (a: probe::Hardware, b: bool) -> probe::Hardware);

call!(probe::refresh, (a: &mut node::Node, b: &probe::Sysfs) -> ());

traits!(probe::Sysfs, Send + Sync);
call!(probe::Sysfs::new, (a: &Path, b: bool) -> probe::Sysfs);
call!(probe::Sysfs::path, (a: &probe::Sysfs, b: &str) -> PathBuf);

variants!(probe::Depth, Launch, Full);
traits!(probe::Depth, Clone + Copy + Debug + PartialEq + Send + Sync);

variants!(probe::Whose, Task, Daemon);
traits!(probe::Whose, Clone + Copy + Debug + PartialEq + Send + Sync);

open_variants!(probe::ProbeError, Unreadable { what: String, cause: String }, Layout { file: String, cause: String }, SiteFile { 0: String });
traits!(probe::ProbeError, Clone + Debug + Deserialize<'static> + Display + From<settings::SiteFileError> + PartialEq + Send + Serialize + Sync + std::error::Error);

call!(probe::look, (a: &probe::Hardware, b: &settings::Settings, c: probe::Depth) -> Result<snapshot::Snapshot, probe::ProbeError>);
call!(probe::add_own, (a: &mut snapshot::Snapshot, b: &settings::Settings, c: &vars::Vars, d: probe::Whose) -> Result<(), probe::ProbeError>);
call!(probe::same_look, (a: &settings::Settings, b: &settings::Settings) -> bool);
call!(probe::has_fabric, (a: &probe::Hardware, b: &settings::Settings) -> bool);
call!(probe::site_file, () -> Result<settings::Layer, probe::ProbeError>);

built!(rails::Doubt, text: String, lines: Vec<String>);
traits!(rails::Doubt, Clone + Debug + PartialEq + Send + Sync);

variants!(rails::Refusal, NoFabric, NothingLeft { filters: String, cards: String }, AllDead { states: String, cards: String }, MixedSubnets { 0: String }, AbsentCard { entry: String, cards: String, numbered: String });
traits!(rails::Refusal, Clone + Debug + Display + PartialEq + Send + Sync + std::error::Error);

variants!(rails::Verdict, Rail, Down { 0: node::PortState }, Withheld, Unfit { 0: &'static str }, OtherSubnet, NotInDevices, VirtualFunction, LesserFabric { 0: node::catalog::Link }, Slower, FarFromGpus);
traits!(rails::Verdict, Clone + Copy + Debug + Display + PartialEq + Send + Sync);
const _: fn() = || { rails::Verdict::NO_IPV4; };
const _: fn() = || { rails::Verdict::GONE; };
const _: fn() = || { rails::Verdict::FRONT_END; };
call!(rails::Verdict::is_rail, (a: rails::Verdict) -> bool);

built!(rails::Verdicts, verdicts: BTreeMap<node::PortId, rails::Verdict>, live: Vec<node::PortId>, cards: Vec<usize>);
traits!(rails::Verdicts, Clone + Debug + From<BTreeMap<node::PortId, rails::Verdict>> + Send + Sync);
call!(rails::Verdicts::all, (a: &rails::Verdicts) -> Vec<node::PortId>);
call!(rails::Verdicts::live_on, ['s] (a: &'s rails::Verdicts, b: usize) -> &'s [node::PortId]);
call!(rails::Verdicts::may_grant, (a: &rails::Verdicts, b: &node::Node, c: node::PortId) -> bool);
call!(rails::Verdicts::nearest_to, (a: &rails::Verdicts, b: &node::Node, c: &node::Location) -> Vec<usize>);
call!(rails::Verdicts::infiniband_subnets, (a: &rails::Verdicts, b: &node::Node) -> BTreeSet<node::Subnet>);
call!(rails::Verdicts::refusal, (a: &rails::Verdicts, b: &node::Node, c: &settings::Settings) -> Option<rails::Refusal>);
call!(rails::Verdicts::choose, (a: &node::Node, b: &settings::Settings) -> rails::Verdicts);
call!(rails::Verdicts::gpus_beside, (a: &rails::Verdicts, b: &node::Node, c: usize) -> Vec<usize>);

fields!(rails::Rails, doubts: Vec<rails::Doubt>);
traits!(rails::Rails, Clone + Debug + Send + Sync);
call!(rails::Rails::of, (a: &snapshot::Snapshot, b: &settings::Settings) -> rails::Rails);
call!(rails::Rails::cards_for_gpu, ['s] (a: &'s rails::Rails, b: usize) -> &'s rails::GpuCards);
call!(rails::Rails::gpus_beside, (a: &rails::Rails, b: &node::Node, c: usize) -> Vec<usize>);
call!(rails::Rails::reach_each_other, (a: &rails::Rails) -> bool);
call!(rails::Rails::on_one_ip_subnet, (a: &rails::Rails) -> bool);
call!(rails::Rails::is_spare, (a: &rails::Rails, b: node::PortId) -> bool);
call!(rails::Rails::gpus_without_card, (a: &rails::Rails) -> &[usize]);
call!(rails::Rails::refusal, (a: &rails::Rails, b: &node::Node, c: &settings::Settings) -> Option<rails::Refusal>);

fields!(rails::GpuCards, cards: Vec<usize>, may_split: bool);
traits!(rails::GpuCards, Clone + Debug + PartialEq + Send + Sync);

call!(rails::cards_of, (a: &[node::PortId]) -> Vec<usize>);

traits!(request::launcher::SrunChoices, Clone + Copy + Debug + PartialEq + Send + Sync);
call!(request::launcher::SrunChoices::of, (a: &vars::Vars) -> request::launcher::SrunChoices);

built!(request::launcher::Parent, cpus: node::CpuSet, vars: Option<vars::Vars>);
traits!(request::launcher::Parent, Clone + Debug + Default + Send + Sync);

built!(request::launcher::Task, cpus: node::CpuSet, online: node::CpuSet, has_memory_policy: bool, unconfined: bool, parent: Option<request::launcher::Parent>, srun: Option<request::launcher::SrunChoices>);
traits!(request::launcher::Task, Clone + Debug + Default + Send + Sync);
call!(request::launcher::Task::request, (a: &request::launcher::Task, b: request::launcher::Launched, c: &vars::Vars, d: &settings::Layers) -> request::Request);
call!(request::launcher::Task::narrowed, (a: &request::launcher::Task, b: &node::CpuSet) -> Option<node::CpuSet>);

built!(request::launcher::Identity, local_rank: usize, count: Option<usize>);
traits!(request::launcher::Identity, Debug + PartialEq + Send + Sync);

variants!(request::launcher::Kind, Torchrun, Rrun, OpenMpi, Hydra, Pals, Flux, Pmix, Slurm, Alone);
traits!(request::launcher::Kind, Clone + Copy + Debug + PartialEq + Send + Sync);
call!(request::launcher::Kind::rank_variable, (a: request::launcher::Kind) -> Option<&'static str>);

built!(request::launcher::Launched, by: request::launcher::Kind, local_rank: usize, count: Option<usize>);
traits!(request::launcher::Launched, Clone + Copy + Debug + PartialEq + Send + Sync);

variants!(request::launcher::LauncherError, NotANumber { 0: &'static str, 1: String }, TooMany { 0: usize }, OutOfRange { 0: usize, 1: usize });
traits!(request::launcher::LauncherError, Debug + Display + PartialEq + Send + Sync + std::error::Error);

built!(request::launcher::Launcher, 0: Lookup);
call!(request::launcher::Launcher::launched, [F: Fn(&str) -> Option<String>] (a: &request::launcher::Launcher<F>) -> Result<request::launcher::Launched, request::launcher::LauncherError>);
call!(request::launcher::Launcher::identity, [F: Fn(&str) -> Option<String>] (a: &request::launcher::Launcher<F>) -> Result<request::launcher::Identity, String>);
call!(request::launcher::Launcher::rank, [F: Fn(&str) -> Option<String>] (a: &request::launcher::Launcher<F>) -> Option<usize>);
call!(request::launcher::Launcher::job_name, [F: Fn(&str) -> Option<String>] (a: &request::launcher::Launcher<F>, b: request::launcher::Kind) -> Option<String>);
call!(request::launcher::Launcher::text, [F: Fn(&str) -> Option<String>] (a: &request::launcher::Launcher<F>, b: &str) -> Option<String>);

const _: fn() -> &'static str = || request::visible::CUDA;
const _: fn() -> &'static [&'static str] = || request::visible::VARIABLES;

built!(request::visible::VisibleGpu, index: usize, token: String);
traits!(request::visible::VisibleGpu, Clone + Debug + Eq + Hash + PartialEq + Send + Sync);

variants!(request::visible::Visibility, Known { gpus: Vec<request::visible::VisibleGpu>, narrowed: bool }, Unsure { among: Vec<usize>, why: String, named: bool });
traits!(request::visible::Visibility, Clone + Debug + PartialEq + Send + Sync);

call!(request::visible::list_variable, (a: node::catalog::GpuVendor) -> &'static str);
call!(request::visible::visibility, (a: &node::Node, b: &vars::Vars, c: bool) -> request::visible::Visibility);
call!(request::visible::runtime_order, (a: &node::Node, b: node::catalog::GpuVendor, c: &vars::Vars) -> (Vec<usize>, bool));
call!(request::visible::gpu_numbers, (a: &node::Node) -> Vec<usize>);
call!(request::visible::by_uuid, (a: &node::Node, b: &str) -> Option<usize>);
const _: fn() -> usize = || request::MAX_LOCAL_RANKS;

built!(request::Request, ranks: request::Ranks, environment: request::Environment, job_cpus: Option<node::CpuSet>, binding_is_chosen: bool, memory_is_chosen: bool, keeps_gpu_list: bool, other_numbering: Vec<usize>, busy_gpus: Vec<usize>, unconfined: bool);
traits!(request::Request, Clone + Debug + Default + Send + Sync);

variants!(request::Environment, Hidden, Shared { 0: vars::Vars }, Own { 0: vars::Vars }, ByRank { 0: Vec<vars::Vars> });
traits!(request::Environment, Clone + Debug + Default + Send + Sync);

built!(request::Rank, cpus: Option<node::CpuSet>, assigned: Vec<String>);
traits!(request::Rank, Clone + Debug + Default + PartialEq + Send + Sync);

variants!(request::Ranks, All { 0: Vec<request::Rank> }, Own { rank: request::Rank, count: Option<usize> });
traits!(request::Ranks, Clone + Debug + Default + Send + Sync);
call!(request::Ranks::count, (a: &request::Ranks) -> Option<usize>);
call!(request::Ranks::get, ['s] (a: &'s request::Ranks, b: usize) -> Option<&'s request::Rank>);

built!(plan::MemoryPolicy, nodes: node::CpuSet, strict: bool);
traits!(plan::MemoryPolicy, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(plan::Threads, count: usize, pinned: bool);
traits!(plan::Threads, Clone + Copy + Debug + PartialEq + Send + Sync);

variants!(plan::Basis, CardOrder, RoundRobin, Block, Assigned, Gpus { 0: Vec<usize>, 1: plan::GpuEvidence }, Cores { 0: node::CpuSet }, Unbound, UnknownDevice);
traits!(plan::Basis, Clone + Debug + PartialEq + Send + Sync);

variants!(plan::GpuEvidence, Launcher, OnlyVisible, HandedOut, Policy, Assumed, AllVisible, Widened { 0: String });
traits!(plan::GpuEvidence, Clone + Debug + PartialEq + Send + Sync);

fields!(plan::Plan, snapshot: Arc<snapshot::Snapshot>, settings: settings::Settings, request: request::Request, rails: rails::Rails, no_cards: Option<plan::NoCards>, complaints: Vec<String>, node_ports: Vec<node::PortId>, follows_launcher: bool);
traits!(plan::Plan, Clone + Send + Sync);
call!(plan::Plan::ports_of_gpu, ['s] (a: &'s plan::Plan, b: usize) -> &'s [node::PortId]);
call!(plan::Plan::knows_peers, (a: &plan::Plan) -> bool);
call!(plan::Plan::equally_near, (a: &plan::Plan, b: &plan::Share) -> Vec<node::PortId>);
call!(plan::Plan::rails_meet, (a: &plan::Plan) -> bool);
call!(plan::Plan::library_value, ['s] (a: &'s plan::Plan, b: usize, c: &str) -> Option<&'s str>);
call!(plan::Plan::new, (a: Arc<snapshot::Snapshot>, b: settings::Settings, c: request::Request) -> plan::Plan);
call!(plan::Plan::node, (a: &plan::Plan) -> &node::Node);
call!(plan::Plan::rank, (a: &plan::Plan, b: usize) -> Option<plan::Share>);
call!(plan::Plan::reason, (a: &plan::Plan, b: &plan::Share) -> String);
call!(plan::Plan::vars, ['s] (a: &'s plan::Plan, b: usize) -> Option<&'s vars::Vars>);

variants!(plan::NoCards, Off, Nvd, Refused { 0: rails::Refusal });
traits!(plan::NoCards, Clone + Debug + Display + From<rails::Refusal> + PartialEq + Send + Sync + std::error::Error);

built!(plan::Share, ports: Vec<node::PortId>, wide_ports: Vec<node::PortId>, basis: plan::Basis, gpus: Vec<usize>, handed_out: Vec<request::visible::VisibleGpu>, cpus: Option<node::CpuSet>, rebinds: bool, memory: Option<plan::MemoryPolicy>, threads: Option<plan::Threads>, warnings: Vec<String>);
traits!(plan::Share, Clone + Debug + PartialEq + Send + Sync);

call!(plan::plan, (a: &snapshot::Snapshot, b: &settings::Settings, c: &request::Request) -> plan::Plan);

built!(render::Binding, cpus: Option<node::CpuSet>, memory: Option<plan::MemoryPolicy>);
traits!(render::Binding, Clone + Debug + Default + Deserialize<'static> + Display + PartialEq + Send + Serialize + Sync);
call!(render::Binding::from_variable, (a: &str) -> Result<render::Binding, render::BindingError>);

traits!(render::BindingError, Clone + Debug + Display + PartialEq + Send + Sync + std::error::Error);

built!(render::Changes, set: Vec<(render::Name, String)>, unset: Vec<render::Name>, left: Vec<(render::Name, String)>, cpus: Option<node::CpuSet>, memory: Option<plan::MemoryPolicy>, notes: Vec<String>, report: Option<String>, only_observes: bool);
traits!(render::Changes, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(render::Changes::get, ['s] (a: &'s render::Changes, b: &str) -> Option<&'s str>);
call!(render::Changes::put, (a: &mut render::Changes, b: impl Into<render::Name>, c: String) -> ());
call!(render::Changes::left_alone, (a: &render::Changes) -> String);
call!(render::Changes::binding, (a: &render::Changes) -> Option<render::Binding>);
call!(render::Changes::defer_binding, (a: &mut render::Changes) -> ());
call!(render::Changes::hand_down, (a: &mut render::Changes, b: &settings::Layers, c: &vars::Vars) -> ());

use render::Name as _;
call!(render::observation, (a: &plan::Plan, b: &str) -> String);
call!(render::render, (a: &plan::Plan, b: usize) -> render::Changes);
call!(render::render_all, (a: &plan::Plan) -> impl Iterator<Item = render::Changes>);
call!(render::render_share, (a: &plan::Plan, b: usize, c: &plan::Share) -> render::Changes);
call!(render::summary, (a: &plan::Plan, b: &plan::Share, c: &render::Changes) -> String);
const _: fn() -> usize = || forward::blob::MAX_RAW_BYTES;
const _: fn() -> usize = || forward::blob::MAX_VARIABLES;

variants!(forward::blob::BlobError, TooLarge, TooMany, Cut, Damaged { 0: usize, 1: &'static str }, BadStream { 0: &'static str }, WrongSize { 0: usize }, TrailingBytes, Codec { 0: &'static str });
traits!(forward::blob::BlobError, Debug + Display + PartialEq + Send + Sync + std::error::Error);

built!(forward::blob::Blob, compressed: bool, bytes: Vec<u8>);
traits!(forward::blob::Blob, Debug + PartialEq + Send + Sync);

call!(forward::blob::encode, (a: &[forward::Entry]) -> Result<forward::blob::Blob, forward::blob::BlobError>);
call!(forward::blob::unpack, (a: bool, b: &[u8], c: &mut Vec<forward::Entry>) -> Result<(), forward::ForwardError>);
call!(forward::blob::decode, (a: bool, b: &[u8]) -> Result<Vec<forward::Entry>, forward::blob::BlobError>);
const _: fn() -> &'static str = || forward::carrier::VARIABLE;
const _: fn() -> usize = || forward::carrier::MAX_BYTES;
call!(forward::carrier::encode, (a: &forward::blob::Blob) -> Option<String>);
call!(forward::carrier::unpack, (a: &[&[u8]]) -> Option<Result<Vec<forward::Entry>, forward::ForwardError>>);
call!(forward::carrier::decode, (a: &[&[u8]]) -> Option<Result<Vec<forward::Entry>, String>>);
call!(forward::harvest, (a: &[forward::Entry], b: &settings::Layer) -> Vec<forward::Entry>);
call!(forward::ensure_room, (a: usize) -> Result<(), TryReserveError>);

traits!(forward::Forwarded, Default + Send + Sync);
call!(forward::Forwarded::keep, (a: Vec<forward::Entry>, b: &[forward::Entry]) -> Result<forward::Forwarded, TryReserveError>);
call!(forward::Forwarded::new, (a: Vec<forward::Entry>, b: &[forward::Entry]) -> forward::Forwarded);
call!(forward::Forwarded::is_empty, (a: &forward::Forwarded) -> bool);
call!(forward::Forwarded::merge, ['a] (a: &'a forward::Forwarded, b: &mut Vec<&'a [u8]>) -> Result<(), TryReserveError>);
call!(forward::Forwarded::merge_into, ['a] (a: &'a forward::Forwarded, b: &mut Vec<&'a [u8]>) -> ());

use forward::Entry as _;

variants!(forward::ForwardError, Blob { 0: forward::blob::BlobError }, NotABlob, NoMemory { 0: TryReserveError });
traits!(forward::ForwardError, Debug + Display + From<TryReserveError> + From<forward::blob::BlobError> + Send + Sync + std::error::Error);

traits!(inventory::Archive, Clone + Default + Send + Sync);
call!(inventory::Archive::insert, (a: &mut inventory::Archive, b: inventory::Record) -> ());
call!(inventory::Archive::host_count, (a: &inventory::Archive) -> usize);
call!(inventory::Archive::to_json, (a: &inventory::Archive) -> Vec<u8>);
call!(inventory::Archive::disagreements, (a: &inventory::Archive) -> Vec<String>);

call!(inventory::read_file, (a: &[u8]) -> Result<Vec<inventory::Record>, inventory::RecordError>);
call!(inventory::hostlist, ['a] (a: impl IntoIterator<Item = &'a str>) -> String);
call!(inventory::whole_hostlist, ['a] (a: impl IntoIterator<Item = &'a str>) -> String);

built!(inventory::CardRecord, name: String, pci: Option<String>, nearest_gpus: Vec<String>, ports: Vec<inventory::PortRecord>);
traits!(inventory::CardRecord, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(inventory::PortRecord, number: u32, state: String, link_layer: node::catalog::Link, subnet_prefix: Option<String>, rail: bool);
traits!(inventory::PortRecord, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);

built!(inventory::Record, version: u32, host: String, cards: Vec<inventory::CardRecord>);
traits!(inventory::Record, Clone + Debug + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(inventory::Record::of, (a: &snapshot::Snapshot, b: &rails::Rails) -> inventory::Record);
call!(inventory::Record::new, (a: String, b: &node::Node, c: &rails::Verdicts) -> inventory::Record);
call!(inventory::Record::encode_within_limit, (a: &inventory::Record) -> Result<Vec<u8>, inventory::RecordError>);
call!(inventory::Record::encode, (a: &inventory::Record) -> Vec<u8>);
call!(inventory::Record::decode, (a: &[u8]) -> Result<inventory::Record, inventory::RecordError>);
call!(inventory::Record::confine_to, (a: &mut inventory::Record, b: node::Subnet) -> ());
call!(inventory::Record::rails, (a: &inventory::Record) -> impl Iterator<Item = &inventory::PortRecord>);

variants!(inventory::RecordError, TooLarge, Damaged { 0: serde_json::Error }, Version { 0: u32 }, NoHost);
traits!(inventory::RecordError, Debug + Display + From<serde_json::Error> + Send + Sync + std::error::Error);

built!(audit::install::Agent, parameter: audit::install::Parameter, exists: bool);
traits!(audit::install::Agent, Clone + Debug + Send + Sync);

variants!(audit::install::Family, OpenMpi4, OpenMpi5, Prrte, Other);
traits!(audit::install::Family, Clone + Copy + Debug + Default + PartialEq + Send + Sync);
call!(audit::install::Family::of_version, (a: &str) -> audit::install::Family);
call!(audit::install::Family::agent_parameter, (a: audit::install::Family) -> &'static str);

built!(audit::install::Launcher, path: PathBuf, family: audit::install::Family, pmix: Option<audit::install::Pmix>, parameter_file: PathBuf, agent: Option<audit::install::Agent>);
traits!(audit::install::Launcher, Clone + Debug + Default + Send + Sync);

built!(audit::install::Parameter, place: String, name: String, value: String, reaches_pmix: bool);
traits!(audit::install::Parameter, Clone + Debug + PartialEq + Send + Sync);
call!(audit::install::Parameter::read_all, (a: &Path, b: &str, c: bool) -> Vec<audit::install::Parameter>);

traits!(audit::install::PlugstackLine, Clone + Debug + Send + Sync);
call!(audit::install::PlugstackLine::read_all, (a: &Path, b: &str) -> Vec<audit::install::PlugstackLine>);
call!(audit::install::PlugstackLine::included, (a: &audit::install::PlugstackLine) -> Option<&str>);
call!(audit::install::PlugstackLine::plugin, (a: &audit::install::PlugstackLine) -> &Path);

built!(audit::install::Plugin, line: audit::install::PlugstackLine, is_missing: bool);
traits!(audit::install::Plugin, Debug + Send + Sync);

built!(audit::install::Slurm, plugstack: PathBuf, plugins: Vec<audit::install::Plugin>, srun: Option<audit::install::Srun>);
traits!(audit::install::Slurm, Debug + Default + Send + Sync);

built!(audit::install::Srun, version: String, help: String, errors: String);
traits!(audit::install::Srun, Debug + Default + Send + Sync);

const _: fn() -> &'static str = || audit::install::SEARCH_PATH;

built!(audit::install::Installation, command: PathBuf, launchers: Vec<audit::install::Launcher>, library: Option<audit::install::Pmix>, slurm: Option<audit::install::Slurm>, parameters: Vec<audit::install::Parameter>, has_search_path: bool);
traits!(audit::install::Installation, Debug + Default + Send + Sync);
call!(audit::install::Installation::judge, (a: &audit::install::Installation, b: Option<&settings::Settings>) -> Vec<audit::Finding>);

built!(audit::install::Pmix, path: String, version: Option<String>, folder: Option<String>, loading: audit::install::Loading, overwrite: bool);
traits!(audit::install::Pmix, Clone + Debug + Default + Display + Send + Sync);

variants!(audit::install::Loading, Loaded, LoadedBySearchPath, Missing, Declined { 0: String }, TooOld, Absent { 0: String }, Fails { 0: String });
traits!(audit::install::Loading, Clone + Debug + Default + PartialEq + Send + Sync);

built!(audit::ranks::JobFindings, problems: Vec<String>, notes: Vec<String>);
traits!(audit::ranks::JobFindings, Debug + Default + PartialEq + Send + Serialize + Sync);

call!(audit::ranks::across_ranks, (a: &[audit::ranks::RankReport]) -> audit::ranks::JobFindings);
call!(audit::ranks::rank_list, (a: &[usize]) -> String);

built!(audit::ranks::RankReport, rank: usize, host: String, cores: String, gpus: Vec<String>, ports: Vec<String>, expected_ports: Vec<String>, problems: Vec<String>, notes: Vec<String>, nccl_ports: Option<Vec<String>>, memory: Option<String>, threads: Option<usize>, subnets: Vec<String>, node: Option<inventory::Record>);
traits!(audit::ranks::RankReport, Clone + Debug + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync);
call!(audit::ranks::RankReport::of, (a: &snapshot::Snapshot, b: &settings::Settings, c: request::Request, d: &audit::ranks::Running<'_>) -> audit::ranks::RankReport);
const _: () = { let _ = audit::ranks::RankReport::new; };

built!(audit::ranks::Facts, vars: &'static vars::Vars, unconfined: bool, cpus: Option<node::CpuSet>, expected_cpus: Option<node::CpuSet>, expected_gpus: Option<vars::Vars>);
traits!(audit::ranks::Facts<'static>, Send + Sync);

built!(audit::ranks::Running, rank: usize, local_rank: usize, launcher_cpus: Option<node::CpuSet>, memory: Option<plan::MemoryPolicy>, facts: audit::ranks::Facts<'static>);
traits!(audit::ranks::Running<'static>, Send + Sync);

call!(audit::counted_since, ['a] (a: Option<&snapshot::Counters>, b: &'a snapshot::Counters) -> Vec<(&'a str, u64)>);

traits!(audit::Fleet, Default + Send + Sync);
call!(audit::Fleet::add, (a: &mut audit::Fleet, b: audit::Profile) -> ());
call!(audit::Fleet::groups, (a: audit::Fleet) -> Vec<audit::Group>);

built!(audit::Group, description: String, usual: Vec<usize>, odd: Vec<audit::Odd>);
traits!(audit::Group, Debug + Send + Sync);

built!(audit::Odd, nodes: Vec<usize>, differences: Vec<String>);
traits!(audit::Odd, Debug + Send + Sync);

built!(audit::GpuPorts, number: usize, index: usize, ports: Vec<node::PortId>);
traits!(audit::GpuPorts, Debug + Send + Sync);

call!(audit::ports_by_gpu, (a: &snapshot::Snapshot, b: &settings::Settings) -> Result<Vec<audit::GpuPorts>, plan::NoCards>);

traits!(audit::Profile, Clone + Debug + Eq + Ord + PartialEq + PartialOrd + Send + Sync);
call!(audit::Profile::of, (a: &snapshot::Snapshot, b: &rails::Verdicts) -> audit::Profile);
call!(audit::Profile::with_errors, (a: audit::Profile, b: &snapshot::Snapshot) -> audit::Profile);
call!(audit::Profile::of_record, (a: &inventory::Record) -> audit::Profile);

call!(audit::is_representor, (a: &snapshot::Snapshot, b: node::PortId) -> bool);
call!(audit::port_severity, (a: &rails::Rails, b: node::PortId) -> audit::Severity);

built!(audit::PortTraffic, name: String, rail: bool, sent_bytes: Option<u64>, received_bytes: Option<u64>, errors: BTreeMap<String, u64>);
traits!(audit::PortTraffic, Debug + PartialEq + Send + Serialize + Sync);

built!(audit::Traffic, ports: Vec<audit::PortTraffic>, findings: Vec<audit::Finding>);
traits!(audit::Traffic, Debug + Send + Serialize + Sync);
call!(audit::Traffic::between, (a: &snapshot::Snapshot, b: &snapshot::Snapshot, c: &rails::Rails) -> audit::Traffic);

call!(audit::node, (a: &snapshot::Snapshot, b: &settings::Settings, c: &rails::Rails, d: Option<&snapshot::Snapshot>) -> Vec<audit::Finding>);
call!(audit::surroundings, (a: &snapshot::Snapshot, b: &rails::Rails, c: &vars::Vars) -> Vec<audit::Finding>);
call!(audit::gigabits, (a: u32) -> String);

variants!(audit::Severity, Ok, Note, Problem);
traits!(audit::Severity, Clone + Copy + Debug + Deserialize<'static> + Eq + Ord + PartialEq + PartialOrd + Send + Serialize + Sync);

built!(audit::Finding, severity: audit::Severity, check: &'static str, message: String, fix: Option<String>);
traits!(audit::Finding, Clone + Debug + PartialEq + Send + Serialize + Sync);
call!(audit::Finding::ok, (a: &'static str, b: impl Into<String>) -> audit::Finding);
call!(audit::Finding::note, (a: &'static str, b: impl Into<String>, c: impl Into<String>) -> audit::Finding);
call!(audit::Finding::problem, (a: &'static str, b: impl Into<String>, c: impl Into<String>) -> audit::Finding);

call!(audit::card_loads, ['a] (a: impl IntoIterator<Item = &'a [String]>) -> BTreeMap<&'a str, f64>);
