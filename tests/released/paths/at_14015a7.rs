use super::*;

call!(audit::health::cards, (a: &node::Node, b: &place::Rails, c: &settings::Settings) -> Vec<audit::Finding>);
call!(audit::health::variables, (a: &node::Node, b: &place::Rails, c: &env::Vars) -> Vec<audit::Finding>);

traits!(audit::ranks::RankReport, Clone + Default + Deserialize<'static> + PartialEq + Send + Serialize + Sync + std::fmt::Debug);
fields!(audit::ranks::RankReport, rank: usize, host: String, cores: String, gpus: Vec<String>, ports: Vec<String>, expected_ports: Vec<String>, problems: Vec<String>, notes: Vec<String>, nccl_ports: Option<Vec<String>>, node: Option<inventory::Record>);
call!(audit::ranks::RankReport::new, (a: usize, b: String, c: &job::Launch<'_>, d: &audit::ranks::Facts<'_>) -> audit::ranks::RankReport);

traits!(audit::ranks::Facts<'static>, Send + Sync);
built!(audit::ranks::Facts, vars: &'static env::Vars, unconfined: bool, cpus: Option<node::CpuSet>, expected_cpus: Option<node::CpuSet>, expected_gpus: Option<env::Vars>);

traits!(audit::ranks::JobFindings, Default + PartialEq + Send + Serialize + Sync + std::fmt::Debug);
fields!(audit::ranks::JobFindings, problems: Vec<String>, notes: Vec<String>);
call!(audit::ranks::across_ranks, (a: &[audit::ranks::RankReport]) -> audit::ranks::JobFindings);
call!(audit::ranks::rank_list, (a: &[usize]) -> String);

traits!(audit::Severity, Clone + Copy + Deserialize<'static> + Eq + Ord + PartialEq + PartialOrd + Send + Serialize + Sync + std::fmt::Debug);
variants!(audit::Severity, Ok, Note, Problem);

traits!(audit::Finding, Clone + PartialEq + Send + Serialize + Sync + std::fmt::Debug);
built!(audit::Finding, severity: audit::Severity, check: &'static str, message: String, fix: Option<String>);
call!(audit::Finding::ok, (a: &'static str, b: impl Into<String>) -> audit::Finding);
call!(audit::Finding::note, (a: &'static str, b: impl Into<String>, c: impl Into<String>) -> audit::Finding);
call!(audit::Finding::problem, (a: &'static str, b: impl Into<String>, c: impl Into<String>) -> audit::Finding);
call!(audit::card_loads, ['a] (a: impl IntoIterator<Item = &'a [String]>) -> BTreeMap<&'a str, f64>);

traits!(env::dialect::Dialect, Send + Sync);
fields!(env::dialect::Dialect, library: &'static str, variable: &'static str, by_default: bool, node_wide: bool, limit: usize, ruled_out: fn(&env::Vars) -> Option<&'static str>);
call!(env::dialect::Dialect::drives, (a: &env::dialect::Dialect, b: &node::Node, c: node::PortId) -> bool);
call!(env::dialect::Dialect::value, (a: &env::dialect::Dialect, b: &node::Node, c: &[node::PortId]) -> Option<String>);
const _: &str = env::dialect::UCX;
const _: &str = env::dialect::NCCL;
const _: &[env::dialect::Dialect] = env::dialect::DIALECTS;

traits!(env::launcher::Identity, PartialEq + Send + Sync + std::fmt::Debug);
built!(env::launcher::Identity, local_rank: usize, count: Option<usize>);

traits!(env::launcher::Launcher<Lookup>, Send + Sync);
built!(env::launcher::Launcher, 0: Lookup);
call!(env::launcher::Launcher::identity, [F: Fn(&str) -> Option<String>] (a: &env::launcher::Launcher<F>) -> Result<env::launcher::Identity, String>);
call!(env::launcher::Launcher::rank, [F: Fn(&str) -> Option<String>] (a: &env::launcher::Launcher<F>) -> Option<usize>);

traits!(env::lists::Reading, Default + PartialEq + Send + Sync + std::fmt::Debug);
fields!(env::lists::Reading, ports: Vec<node::PortId>, traps: Vec<(String, String)>);
call!(env::lists::read, (a: &env::dialect::Dialect, b: &node::Node, c: &str) -> env::lists::Reading);
const _: &str = env::visible::CUDA;
const _: &[&str] = env::visible::VARIABLES;

traits!(env::visible::VisibleGpu, Clone + Eq + Hash + PartialEq + Send + Sync + std::fmt::Debug);
built!(env::visible::VisibleGpu, index: usize, token: String);

traits!(env::visible::Visibility, Clone + PartialEq + Send + Sync + std::fmt::Debug);
variants!(env::visible::Visibility, Known {gpus: Vec<env::visible::VisibleGpu>, narrowed: bool}, Unsure {among: Vec<usize>, why: String, named: bool});
call!(env::visible::list_variable, (a: node::catalog::GpuVendor) -> &'static str);
call!(env::visible::visibility, (a: &node::Node, b: &env::Vars, c: bool) -> env::visible::Visibility);
call!(env::visible::runtime_order, (a: &node::Node, b: node::catalog::GpuVendor, c: &env::Vars) -> (Vec<usize>, bool));
call!(env::visible::by_uuid, (a: &node::Node, b: &str) -> Option<usize>);
call!(env::visible::narrow_to, (a: &node::Node, b: &env::visible::VisibleGpu, c: &env::Vars) -> Vec<(&'static str, String)>);
const _: &str = env::wrote::WROTE;
const _: &str = env::wrote::GPUS_WERE;
call!(env::wrote::is_bookkeeping, (a: &str) -> bool);
call!(env::wrote::record, (a: &[(&str, String)]) -> String);
call!(env::wrote::outer_writes, (a: &env::Vars) -> Vec<&'static str>);
call!(env::wrote::undo, (a: &env::Vars) -> (env::Vars, Vec<&'static str>));

traits!(env::Edit, Clone + Default + PartialEq + Send + Sync + std::fmt::Debug);
fields!(env::Edit, set: Vec<(&'static str, String)>, unset: Vec<&'static str>, left: Vec<(&'static str, String)>);
call!(env::Edit::new, (a: &place::Plan, b: &place::Placement, c: Option<&env::Vars>, d: Option<&str>) -> env::Edit);
call!(env::Edit::nvd, (a: &node::Node, b: &[String]) -> env::Edit);
call!(env::Edit::undoing, (a: env::Edit, b: &[&'static str], c: &env::Vars) -> env::Edit);
call!(env::Edit::get, ['s] (a: &'s env::Edit, b: &str) -> Option<&'s str>);

traits!(env::Vars, Clone + Default + PartialEq + Send + Sync + std::fmt::Debug);
call!(env::Vars::from_entries, (a: &[impl AsRef<[u8]>]) -> env::Vars);
call!(env::Vars::is_of, (a: &env::Vars, b: &[impl AsRef<[u8]>]) -> bool);
call!(env::Vars::get, ['s] (a: &'s env::Vars, b: &str) -> Option<&'s str>);
call!(env::Vars::iter, ['s] (a: &'s env::Vars) -> impl Iterator<Item = (&'s str, &'s str)>);
call!(env::Vars::replace, (a: &mut env::Vars, b: &str, c: Option<&str>) -> ());
call!(env::Vars::only, (a: &env::Vars, b: impl Fn(&str) -> bool) -> env::Vars);
call!(env::split_entry, ['s] (a: &'s [u8]) -> (&'s [u8], &'s [u8]));
const _: &str = env::PORTS;
const _: usize = forward::blob::MAX_RAW_BYTES;
const _: usize = forward::blob::MAX_VARIABLES;

traits!(forward::blob::BlobError, PartialEq + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display);
variants!(forward::blob::BlobError, TooLarge, TooMany, Cut, Damaged {0: usize, 1: &'static str}, BadStream {0: &'static str}, WrongSize {0: usize}, TrailingBytes, Codec {0: &'static str});

traits!(forward::blob::Blob, PartialEq + Send + Sync + std::fmt::Debug);
built!(forward::blob::Blob, compressed: bool, bytes: Vec<u8>);
call!(forward::blob::encode, (a: &[forward::Entry]) -> Result<forward::blob::Blob, forward::blob::BlobError>);
call!(forward::blob::decode, (a: bool, b: &[u8]) -> Result<Vec<forward::Entry>, forward::blob::BlobError>);
const _: &str = forward::carrier::VARIABLE;
const _: usize = forward::carrier::MAX_BYTES;
call!(forward::carrier::encode, (a: &forward::blob::Blob) -> Option<String>);
call!(forward::carrier::decode, (a: &[&[u8]]) -> Option<Result<Vec<forward::Entry>, String>>);
call!(forward::harvest, (a: &[forward::Entry], b: &settings::Given) -> Vec<forward::Entry>);

traits!(forward::Forwarded, Default + Send + Sync);
call!(forward::Forwarded::new, (a: Vec<forward::Entry>, b: &[forward::Entry]) -> forward::Forwarded);
call!(forward::Forwarded::merge_into, ['a] (a: &'a forward::Forwarded, b: &mut Vec<&'a [u8]>) -> ());
call!(std::convert::identity, (a: forward::Entry) -> Vec<u8>);

traits!(inventory::Archive, Default + Send + Sync);
call!(inventory::Archive::insert, (a: &mut inventory::Archive, b: inventory::Record) -> ());
call!(inventory::Archive::host_count, (a: &inventory::Archive) -> usize);
call!(inventory::Archive::to_json, (a: &inventory::Archive) -> Vec<u8>);
call!(inventory::Archive::disagreements, (a: &inventory::Archive) -> Vec<String>);
call!(inventory::hostlist, ['a] (a: impl IntoIterator<Item = &'a str>) -> String);

traits!(inventory::CardRecord, Clone + Deserialize<'static> + PartialEq + Send + Serialize + Sync + std::fmt::Debug);
built!(inventory::CardRecord, name: String, pci: Option<String>, nearest_gpus: Vec<String>, ports: Vec<inventory::PortRecord>);

traits!(inventory::PortRecord, Clone + Deserialize<'static> + PartialEq + Send + Serialize + Sync + std::fmt::Debug);
built!(inventory::PortRecord, number: u32, state: String, link_layer: node::catalog::Link, subnet_prefix: Option<String>, rail: bool);

traits!(inventory::Record, Clone + Deserialize<'static> + PartialEq + Send + Serialize + Sync + std::fmt::Debug);
built!(inventory::Record, version: u32, host: String, cards: Vec<inventory::CardRecord>);
call!(inventory::Record::new, (a: String, b: &node::Node, c: &place::Rails) -> inventory::Record);
call!(inventory::Record::encode, (a: &inventory::Record) -> Vec<u8>);
call!(inventory::Record::decode, (a: &[u8]) -> Result<inventory::Record, inventory::RecordError>);
call!(inventory::Record::confine_to, (a: &mut inventory::Record, b: node::Subnet) -> ());
call!(inventory::Record::rails, ['s] (a: &'s inventory::Record) -> impl Iterator<Item = &'s inventory::PortRecord>);

traits!(inventory::RecordError, From<serde_json::Error> + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display);
variants!(inventory::RecordError, TooLarge, Damaged {0: serde_json::Error}, Version {0: u32}, NoHost);

traits!(job::Job, Send);
call!(job::Job::new, (a: Arc<machine::Machine>, b: place::Ranks, c: machine::Vantage) -> job::Job);
call!(job::Job::launch, ['s] (a: &'s mut job::Job, b: usize, c: &[impl AsRef<[u8]>]) -> Option<job::Launch<'s>>);

traits!(job::Launch<'static>, );
built!(job::Launch, edit: Arc<env::Edit>, placement: Result<(&'static place::Plan, place::Placement), &'static str>, untouched: bool, complaints: Vec<String>, notes: Vec<String>);
call!(job::Launch::messages, ['s, 'a] (a: &'s job::Launch<'a>, b: bool) -> impl Iterator<Item = &'s str>);
call!(job::Launch::summary, ['a] (a: &job::Launch<'a>) -> String);
call!(job::Launch::left_alone, ['a] (a: &job::Launch<'a>) -> String);

traits!(machine::Vantage, Clone + Copy + PartialEq + Send + Sync + std::fmt::Debug);
variants!(machine::Vantage, Daemon, Task, HiddenTask);

traits!(machine::Machine, Send + Sync);
fields!(machine::Machine, node: node::Node, given: settings::Given);
call!(machine::Machine::new, (a: node::Node, b: bool, c: settings::Given) -> machine::Machine);
call!(machine::Machine::given_for, (a: &machine::Machine, b: &env::Vars) -> settings::Given);
call!(machine::Machine::survey, (a: &machine::Machine, b: &settings::Settings, c: &env::Vars, d: machine::Vantage) -> Result<machine::Survey, String>);

traits!(machine::Survey, Send + Sync);
built!(machine::Survey, node: node::Node, nccl_conf: Option<String>);

traits!(node::catalog::PciId, Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug);
built!(node::catalog::PciId, vendor: u16, device: u16, class: u16);
call!(node::catalog::PciId::card_kind, (a: node::catalog::PciId) -> Option<&'static node::catalog::CardKind>);
call!(node::catalog::PciId::fixed_link, (a: node::catalog::PciId) -> Option<node::catalog::Link>);
call!(node::catalog::PciId::maker, (a: node::catalog::PciId) -> u16);
call!(node::catalog::PciId::is_virtual_function, (a: node::catalog::PciId) -> bool);
call!(node::catalog::PciId::is_nvd_card, (a: node::catalog::PciId) -> bool);
call!(node::catalog::PciId::gpu_vendor, (a: node::catalog::PciId) -> Option<node::catalog::GpuVendor>);

traits!(node::catalog::Link, Clone + Copy + Deserialize<'static> + Eq + Ord + PartialEq + PartialOrd + Send + Serialize + Sync + std::fmt::Debug + std::fmt::Display);
variants!(node::catalog::Link, InfiniBand, Slingshot, OmniPath, Efa, Roce, Iwarp, Usnic);

traits!(node::catalog::CardKind, Send + Sync);
fields!(node::catalog::CardKind, link: Option<node::catalog::Link>);
const _: u16 = node::catalog::ETHERNET;
const _: u16 = node::catalog::INFINIBAND;

traits!(node::catalog::GpuVendor, Clone + Copy + Eq + Ord + PartialEq + PartialOrd + Send + Sync + std::fmt::Debug + std::fmt::Display);
variants!(node::catalog::GpuVendor, Nvidia, Amd, Intel);
const _: u16 = node::catalog::VGA;

traits!(node::nccl_layout::NcclLayout, Default + Send + Sync + std::fmt::Debug);
call!(node::nccl_layout::NcclLayout::parse, (a: &str) -> Result<node::nccl_layout::NcclLayout, String>);
call!(node::nccl_layout::NcclLayout::apply, (a: &node::nccl_layout::NcclLayout, b: &mut node::Node) -> ());

traits!(node::Gid, Clone + PartialEq + Send + Sync + std::fmt::Debug);
built!(node::Gid, index: u32, value: Ipv6Addr, version: Option<node::RoceVersion>);
call!(node::Gid::parse, (a: u32, b: &str) -> Option<node::Gid>);
call!(node::Gid::subnet, (a: &node::Gid) -> node::Subnet);
call!(node::Gid::is_from_mac, (a: &node::Gid) -> bool);

traits!(node::PciAddress, Clone + Copy + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync + std::fmt::Debug + std::fmt::Display);
built!(node::PciAddress, domain: u32, bus: u8, device: u8, function: u8);
call!(node::PciAddress::parse, (a: &str) -> Option<node::PciAddress>);

traits!(node::RoceVersion, Clone + Copy + Eq + Ord + PartialEq + PartialOrd + Send + Sync + std::fmt::Debug);
variants!(node::RoceVersion, V1, V2);

traits!(node::Subnet, Clone + Copy + Eq + Ord + PartialEq + PartialOrd + Send + Sync + std::fmt::Debug + std::fmt::Display);
built!(node::Subnet, 0: u64);
const _: node::Subnet = node::Subnet::LINK_LOCAL;
call!(node::Subnet::parse, (a: &str) -> Option<node::Subnet>);
const _: () = { use node::GpuVendor; };
const _: () = { use node::Link; };
const _: () = { use node::PciId; };

traits!(node::CpuListError, PartialEq + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display);

traits!(node::CpuSet, Clone + Default + Eq + FromIterator<usize> + FromStr + Hash + PartialEq + Send + Sync + std::fmt::Debug + std::fmt::Display);
call!(node::CpuSet::from_mask, (a: &str) -> Option<node::CpuSet>);
call!(node::CpuSet::is_empty, (a: &node::CpuSet) -> bool);
call!(node::CpuSet::intersects, (a: &node::CpuSet, b: &node::CpuSet) -> bool);
call!(node::CpuSet::includes, (a: &node::CpuSet, b: &node::CpuSet) -> bool);
call!(node::CpuSet::contains, (a: &node::CpuSet, b: usize) -> bool);
call!(node::CpuSet::iter, ['s] (a: &'s node::CpuSet) -> impl Iterator<Item = usize> + 's);

traits!(node::Location, Clone + Default + PartialEq + Send + Sync + std::fmt::Debug);
fields!(node::Location, address: Option<node::PciAddress>, bridges: Vec<u64>, regions: Vec<node::CpuSet>);
call!(node::Location::cpus, ['s] (a: &'s node::Location) -> Option<&'s node::CpuSet>);
call!(node::Location::nearness, (a: &node::Location, b: &node::Location) -> node::Nearness);
call!(node::Location::nearness_to_cpus, (a: &node::Location, b: &node::CpuSet) -> node::Nearness);

traits!(node::Nearness, Clone + Copy + Eq + Ord + PartialEq + PartialOrd + Send + Sync + std::fmt::Debug);
variants!(node::Nearness, Unreadable, Regions {0: usize}, Domain, Bridges {0: usize});
call!(node::nearest, [T: Copy] (a: impl IntoIterator<Item = T>, b: impl Fn(T) -> node::Nearness) -> Vec<T>);

traits!(node::Node, Clone + Default + PartialEq + Send + Sync + std::fmt::Debug);
fields!(node::Node, cards: Vec<node::Card>, gpus: Vec<node::Gpu>, cpus: node::CpuSet, allowed_cpus: node::CpuSet, cores: Arc<Vec<node::CpuSet>>, packages: Vec<node::Region>, numa_nodes: Vec<node::Region>);
call!(node::Node::sort, (a: &mut node::Node) -> ());
call!(node::Node::ports_of, ['s] (a: &'s node::Node, b: usize) -> impl Iterator<Item = node::PortId>);
call!(node::Node::port_ids, ['s] (a: &'s node::Node) -> impl Iterator<Item = node::PortId> + 's);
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

traits!(node::Region, Clone + PartialEq + Send + Sync + std::fmt::Debug);
built!(node::Region, number: usize, cpus: node::CpuSet);

traits!(node::Card, Clone + PartialEq + Send + Sync + std::fmt::Debug);
built!(node::Card, name: String, aliases: Vec<String>, id: Option<node::catalog::PciId>, location: node::Location, pci_mbps: Option<u32>, ports: Vec<node::Port>, virtual_function: bool, openable: bool);
call!(node::Card::all_names, ['s] (a: &'s node::Card) -> impl Iterator<Item = &'s str>);
call!(node::Card::has_plain_name, (a: &node::Card) -> bool);
call!(node::Card::unfit, (a: &node::Card, b: &node::Port) -> Option<&'static str>);

traits!(node::Port, Clone + PartialEq + Send + Sync + std::fmt::Debug);
built!(node::Port, number: u32, state: node::PortState, link: node::catalog::Link, rate_mbps: Option<u32>, gids: Vec<node::Gid>);
call!(node::Port::is_up, (a: &node::Port) -> bool);
call!(node::Port::best_gid, ['s] (a: &'s node::Port) -> Option<&'s node::Gid>);
call!(node::Port::subnet, (a: &node::Port) -> Option<node::Subnet>);

traits!(node::PortState, Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::fmt::Display);
variants!(node::PortState, Unrecorded, Active, Down, Init, Armed, Unreadable);
call!(node::PortState::parse, (a: &str) -> node::PortState);

traits!(node::Gpu, Clone + PartialEq + Send + Sync + std::fmt::Debug);
built!(node::Gpu, vendor: node::catalog::GpuVendor, id: node::catalog::PciId, location: node::Location, names: Vec<String>, uuid: Option<String>, runtime_index: Option<u32>, openable: Option<bool>);
call!(node::Gpu::new, (a: node::catalog::GpuVendor, b: node::catalog::PciId, c: node::Location) -> node::Gpu);

traits!(node::PortId, Clone + Copy + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync + std::fmt::Debug);
built!(node::PortId, card: usize, port: usize);
call!(place::spread::share, ['s, T] (a: &'s [T], b: usize, c: usize) -> &'s [T]);
call!(place::spread::spread, (a: &[&[usize]]) -> Vec<Vec<usize>>);

traits!(place::Plan, Send);
fields!(place::Plan, node: node::Node, settings: settings::Settings, rails: place::Rails, node_ports: Vec<node::PortId>, follows_launcher: bool);
call!(place::Plan::new, (a: node::Node, b: settings::Settings, c: Arc<place::Ranks>) -> Result<place::Plan, place::Refusal>);
call!(place::Plan::place, (a: &place::Plan, b: usize, c: &env::visible::Visibility, d: bool) -> place::Placement);
call!(place::Plan::equally_near, (a: &place::Plan, b: &place::Placement) -> Vec<node::PortId>);

traits!(place::Rails, Clone + Send + Sync + std::fmt::Debug);
built!(place::Rails, verdicts: BTreeMap<node::PortId, place::Verdict>, live: Vec<node::PortId>, cards: Vec<usize>);
call!(place::Rails::choose, (a: &node::Node, b: &settings::Settings) -> place::Rails);
call!(place::Rails::all, (a: &place::Rails) -> Vec<node::PortId>);
call!(place::Rails::live_on, ['s] (a: &'s place::Rails, b: usize) -> &'s [node::PortId]);
call!(place::Rails::may_grant, (a: &place::Rails, b: &node::Node, c: node::PortId) -> bool);
call!(place::Rails::nearest_to, (a: &place::Rails, b: &node::Node, c: &node::Location) -> Vec<usize>);
call!(place::Rails::gpus_beside, (a: &place::Rails, b: &node::Node, c: usize) -> Vec<usize>);
call!(place::Rails::infiniband_subnets, (a: &place::Rails, b: &node::Node) -> BTreeSet<node::Subnet>);
call!(place::Rails::refusal, (a: &place::Rails, b: &node::Node, c: &settings::Settings) -> Option<place::Refusal>);

traits!(place::Verdict, Clone + Copy + PartialEq + Send + Sync + std::fmt::Debug + std::fmt::Display);
variants!(place::Verdict, Rail, Down {0: node::PortState}, Withheld, Unfit {0: &'static str}, OtherSubnet, NotInDevices, VirtualFunction, LesserFabric {0: node::catalog::Link}, Slower, FarFromGpus);

traits!(place::Basis, Clone + PartialEq + Send + Sync + std::fmt::Debug);
variants!(place::Basis, CardOrder, RoundRobin, Block, Assigned, Gpus {0: Vec<usize>, 1: place::GpuEvidence}, Cores {0: node::CpuSet}, Unbound, UnknownDevice);

traits!(place::GpuEvidence, Clone + PartialEq + Send + Sync + std::fmt::Debug);
variants!(place::GpuEvidence, Launcher, OnlyVisible, HandedOut, Policy, Assumed, AllVisible, Widened {0: String});

traits!(place::Placement, Clone + PartialEq + Send + Sync + std::fmt::Debug);
built!(place::Placement, ports: Vec<node::PortId>, basis: place::Basis, handed_out: Option<env::visible::VisibleGpu>, warnings: Vec<String>);
call!(place::Placement::reason, (a: &place::Placement, b: &node::Node) -> String);

traits!(place::Refusal, Clone + PartialEq + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display);
variants!(place::Refusal, NoFabric, NothingLeft {filters: String, cards: String}, AllDead {states: String, cards: String}, MixedSubnets {0: String}, AbsentCard {entry: String, cards: String, numbered: String});
const _: usize = place::MAX_LOCAL_RANKS;

traits!(place::Rank, Clone + Default + PartialEq + Send + Sync + std::fmt::Debug);
fields!(place::Rank, cpus: Option<node::CpuSet>, assigned: Vec<String>);

traits!(place::Ranks, Clone + Send + Sync + std::fmt::Debug);
variants!(place::Ranks, All {0: Vec<place::Rank>}, Own {rank: place::Rank, count: Option<usize>});
call!(place::Ranks::count, (a: &place::Ranks) -> Option<usize>);
call!(place::Ranks::get, ['s] (a: &'s place::Ranks, b: usize) -> Option<&'s place::Rank>);
call!(probe::files::read_text, (a: &Path, b: u64) -> std::io::Result<String>);
call!(probe::files::read_limited, (a: File, b: u64) -> std::io::Result<String>);
call!(probe::files::write_atomically, (a: &Path, b: &[u8]) -> std::io::Result<()>);
const _: u64 = probe::hwloc::MAX_XML_BYTES;
call!(probe::hwloc::replay_requested, () -> Option<PathBuf>);
call!(probe::hwloc::discover, () -> Result<node::Node, String>);
call!(probe::hwloc::replay, (a: &str) -> Result<node::Node, String>);
call!(probe::hwloc::read, (a: &TopologyObject) -> node::Node);

traits!(probe::nccl_conf::NcclConf, Default + Send + Sync + std::fmt::Debug);
fields!(probe::nccl_conf::NcclConf, hca_set_in: Option<PathBuf>, topo_file: Option<PathBuf>);
call!(probe::nccl_conf::NcclConf::read, (a: Option<&Path>) -> probe::nccl_conf::NcclConf);
call!(probe::process::hostname, () -> String);
call!(probe::process::is_root, () -> bool);
call!(probe::process::binding, () -> Option<node::CpuSet>);
call!(probe::process::affinity, () -> Option<node::CpuSet>);
call!(probe::process::in_slurm_cgroup, () -> bool);
call!(probe::process::environment, () -> Vec<Vec<u8>>);
call!(probe::process::say, (a: &str) -> ());
call!(probe::process::line, (a: &str) -> String);

traits!(probe::Sysfs, Send + Sync);
call!(probe::Sysfs::new, (a: &Path, b: bool) -> probe::Sysfs);
call!(probe::Sysfs::path, (a: &probe::Sysfs, b: &str) -> PathBuf);
call!(probe::refresh, (a: &mut node::Node, b: &probe::Sysfs) -> ());

traits!(settings::Kind, Clone + Copy + PartialEq + Send + Sync);
variants!(settings::Kind, Switch, Text, Globs, Path);

traits!(settings::Setting, Send + Sync);
fields!(settings::Setting, name: &'static str, variable: &'static str, alias: Option<&'static str>, kind: settings::Kind, default: &'static str, help: &'static str);
call!(settings::Setting::named, (a: &str) -> Option<&'static settings::Setting>);
call!(settings::Setting::of_variable, (a: &str) -> Option<&'static settings::Setting>);
call!(settings::Setting::check, (a: &settings::Setting, b: &str) -> Result<(), String>);
const _: &[settings::Setting] = settings::TABLE;

traits!(settings::CardEntry, Clone + PartialEq + Send + Sync + std::fmt::Debug);
built!(settings::CardEntry, card: settings::CardRef, port: Option<u32>);

traits!(settings::CardRef, Clone + PartialEq + Send + Sync + std::fmt::Debug);
variants!(settings::CardRef, Number {0: usize}, Name {0: String});

traits!(settings::DeviceFilter, Clone + Send + Sync + std::fmt::Debug);
fields!(settings::DeviceFilter, text: String, excluding: bool);
call!(settings::DeviceFilter::admits, (a: &settings::DeviceFilter, b: &node::Card, c: &node::Port) -> bool);

traits!(settings::Globs, Clone + Default + Send + Sync + std::fmt::Debug);
call!(settings::Globs::new, (a: &str) -> settings::Globs);
call!(settings::Globs::matches, (a: &settings::Globs, b: &str) -> bool);

traits!(settings::Libraries, Clone + Default + Send + Sync + std::fmt::Debug);
call!(settings::Libraries::wants, (a: &settings::Libraries, b: &env::dialect::Dialect) -> bool);

traits!(settings::Policy, Clone + Copy + Default + PartialEq + Send + Sync + std::fmt::Debug);
variants!(settings::Policy, Auto, Gpu, Cpu, RoundRobin, Block, Off);
call!(settings::switch, (a: &str) -> Result<bool, String>);
const _: &str = settings::PARAMETER_PREFIX;
const _: usize = settings::MAX_VALUE_BYTES;

traits!(settings::Settings, Clone + Default + Send + Sync + std::fmt::Debug);
fields!(settings::Settings, include_envars: settings::Globs, exclude_envars: settings::Globs, always_open: bool, priority: i32, compat_nvd: bool, policy: settings::Policy, card_order: Vec<settings::CardEntry>, ports_per_rank: Option<usize>, devices: Option<settings::DeviceFilter>, subnet: Option<node::Subnet>, overwrite: bool, nccl_per_rank: bool, libraries: settings::Libraries, assign_gpus: bool, nccl_topo_file: Option<PathBuf>, sysfs_root: PathBuf, inventory_file: Option<PathBuf>, report: bool);

traits!(settings::SettingError, Clone + PartialEq + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display);
fields!(settings::SettingError, setting: &'static str);

traits!(settings::Given, Clone + Default + PartialEq + Send + Sync + std::fmt::Debug);
call!(settings::Given::set, (a: &mut settings::Given, b: &settings::Setting, c: &str, d: &str) -> ());
call!(settings::Given::set_from, (a: &mut settings::Given, b: &env::Vars, c: bool) -> ());
call!(settings::Given::overlay, (a: &mut settings::Given, b: settings::Given) -> ());
call!(settings::Given::variables, ['s] (a: &'s settings::Given) -> impl Iterator<Item = (&'static str, &'s str)>);
call!(settings::Given::set_from_parameter_file, (a: &mut settings::Given, b: &str) -> ());
call!(settings::Given::parse, (a: &settings::Given) -> Result<settings::Settings, settings::SettingError>);
call!(settings::Given::parse_leniently, (a: &settings::Given) -> (settings::Settings, Option<settings::SettingError>));
call!(text::printable, (a: &str) -> String);
call!(text::quoted, (a: &str) -> String);
call!(text::trimmed, ['s] (a: &'s str) -> &'s str);
call!(text::entries, ['s] (a: &'s str) -> impl Iterator<Item = &'s str>);
call!(text::joined, [T: std::fmt::Display] (a: impl IntoIterator<Item = T>, b: &str) -> String);
call!(text::counted, (a: usize, b: &str) -> String);
call!(text::number_after, (a: &str, b: &str) -> Option<u32>);
call!(text::is_plain_name, (a: &str) -> bool);
call!(text::decoded, (a: &[u8]) -> String);
