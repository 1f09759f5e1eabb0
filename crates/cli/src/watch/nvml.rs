//! The processes on each NVIDIA GPU, from the driver's management library.

use crate::libraries::{self, LibraryError};
use nearnic_core::node::PciAddress;
use std::ffi::{c_int, c_uint, c_void};

type Device = *mut c_void;
type ListProcesses = unsafe extern "C" fn(Device, *mut c_uint, *mut ProcessInfo) -> c_int;

const SUCCESS: c_int = 0;
/// A GPU takes a few dozen processes, or some hundreds in MIG instances.
const MOST_PROCESSES: usize = 4096;

/// `nvmlProcessInfo_v2_t`. Version 3 of the call had another layout in some drivers of release 535.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ProcessInfo {
    pub pid: c_uint,
    /// All ones where it is unknown.
    pub memory: u64,
    /// All ones without MIG.
    pub gpu_instance: c_uint,
    compute_instance: c_uint,
}

/// `nvmlPciInfo_t`
#[repr(C)]
#[derive(Default)]
struct PciInfo {
    legacy_name: [u8; 16],
    domain: c_uint,
    bus: c_uint,
    device: c_uint,
    ids: [c_uint; 2],
    name: [u8; 32],
}

pub struct Nvml {
    devices: Vec<(PciAddress, Device)>,
    list_processes: ListProcesses,
}

impl Nvml {
    pub fn load() -> Result<Self, LibraryError> {
        let library = libraries::load(None, &["libnvidia-ml.so.1"])?;
        // SAFETY: the signatures are those of nvml.h, and each pointer is to a local of the type that it names.
        unsafe {
            let init: unsafe extern "C" fn() -> c_int = library.symbol("nvmlInit_v2")?;
            let get_count: unsafe extern "C" fn(*mut c_uint) -> c_int =
                library.symbol("nvmlDeviceGetCount_v2")?;
            let get_device: unsafe extern "C" fn(c_uint, *mut Device) -> c_int =
                library.symbol("nvmlDeviceGetHandleByIndex_v2")?;
            let get_pci: unsafe extern "C" fn(Device, *mut PciInfo) -> c_int =
                library.symbol("nvmlDeviceGetPciInfo_v3")?;
            let list_processes = library.symbol("nvmlDeviceGetComputeRunningProcesses_v2")?;
            let (code, mut count, mut devices) = (init(), 0, Vec::new());
            if code != SUCCESS || get_count(&mut count) != SUCCESS {
                return Err(LibraryError::Unloadable(format!(
                    "NVML does not start (error {code})"
                )));
            }
            for index in 0..count {
                let (mut device, mut pci) = (std::ptr::null_mut(), PciInfo::default());
                if get_device(index, &mut device) == SUCCESS && get_pci(device, &mut pci) == SUCCESS
                {
                    let address = PciAddress {
                        domain: pci.domain,
                        bus: pci.bus as u8,
                        device: pci.device as u8,
                        function: 0,
                    };
                    devices.push((address, device));
                }
            }
            Ok(Self {
                devices,
                list_processes,
            })
        }
    }

    /// The GPUs that answer, each with all users' compute processes.
    pub fn processes(&self) -> Vec<(PciAddress, Vec<ProcessInfo>)> {
        let mut room = vec![ProcessInfo::default(); MOST_PROCESSES];
        let list = |&(address, device): &(PciAddress, Device)| {
            let mut count = MOST_PROCESSES as c_uint;
            // SAFETY: NVML gave the handle, and `room` has `count` entries.
            let code = unsafe { (self.list_processes)(device, &mut count, room.as_mut_ptr()) };
            if code != SUCCESS {
                return None;
            }
            let found = room.get(..count as usize)?;
            Some((address, found.to_vec()))
        };
        self.devices.iter().filter_map(list).collect()
    }
}
