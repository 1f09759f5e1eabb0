//! The child's side of the MPI check: ask the library, and if it says yes, make it prove it.

use crate::child::{self, tell};
use crate::libraries::{self, LibraryError, Loaded};
use crate::{Failure, Outcome};
use std::ffi::{c_int, c_uint, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::ptr::null_mut;

pub const SENDING: &str = "sending between device buffers";
const MPI: &[&str] = &["libmpi.so.40", "libmpi.so.12", "libmpi.so"];
const CUDA: &[&str] = &["libcuda.so.1", "libcuda.so"];
const BYTES: usize = 1 << 20;
/// MPICH and its derivatives have numbers for handles, where Open MPI has addresses.
const MPICH_COMM_SELF: c_int = 0x4400_0001;
const MPICH_BYTE: c_int = 0x4c00_010d;

type DevicePointer = u64;

/// Why a step of the probe did not work.
#[derive(Debug, thiserror::Error)]
enum ProofError {
    #[error(transparent)]
    Library(#[from] LibraryError),
    #[error("{0} returned {1}")]
    Call(&'static str, c_int),
    #[error("there is no CUDA driver")]
    NoDriver,
    #[error("the data arrived with a wrong checksum")]
    Corrupted,
}

pub fn probe(library: Option<&Path>) -> Outcome {
    child::forgo_core_dumps();
    let (result, cause) = match libraries::load(library, MPI) {
        Ok(mpi) => ask(&mpi).map_err(|error| Failure::Failed(error.to_string()))?,
        Err(cause) => ("absent", cause.to_string()),
    };
    tell("cause", cause);
    tell("result", result);
    Ok(true)
}

fn ask(mpi: &Loaded) -> Result<(&'static str, String), ProofError> {
    tell("path", mpi.path.display());
    // SAFETY: the signatures are those of mpi.h and mpi-ext.h, and MPI_Init accepts NULL arguments.
    unsafe {
        let Ok(query) = mpi.symbol::<unsafe extern "C" fn() -> c_int>("MPIX_Query_cuda_support")
        else {
            return Ok(("silent", String::new()));
        };
        let init: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int =
            mpi.symbol("MPI_Init")?;
        let finalize: unsafe extern "C" fn() -> c_int = mpi.symbol("MPI_Finalize")?;
        // Open MPI 5 and MPICH know the answer only once they have started.
        tell("stage", "starting");
        check("MPI_Init", init(null_mut(), null_mut()))?;
        let answer = match query() {
            0 => ("no", String::new()),
            _ => match Cuda::start() {
                Err(cause) => ("unproven", cause.to_string()),
                Ok(cuda) => send_to_self(mpi, &cuda).map_or_else(
                    |cause| ("disproven", cause.to_string()),
                    |()| ("proven", String::new()),
                ),
            },
        };
        tell("stage", "finishing");
        finalize();
        Ok(answer)
    }
}

fn check(call: &'static str, status: c_int) -> Result<(), ProofError> {
    if status == 0 {
        Ok(())
    } else {
        Err(ProofError::Call(call, status))
    }
}

fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

fn send_to_self(mpi: &Loaded, cuda: &Cuda) -> Result<(), ProofError> {
    tell("stage", SENDING);
    // SAFETY: each pair of handles is that of the library whose symbols say so, and both buffers hold BYTES.
    check("MPI_Sendrecv", unsafe {
        match (
            mpi.symbol::<*mut c_void>("ompi_mpi_comm_self"),
            mpi.symbol("ompi_mpi_byte"),
        ) {
            (Ok(comm), Ok(byte)) => sendrecv(mpi, cuda, comm, byte)?,
            _ => sendrecv(mpi, cuda, MPICH_COMM_SELF, MPICH_BYTE)?,
        }
    })?;
    let mut received = vec![0u8; BYTES];
    // SAFETY: both buffers hold BYTES.
    check("cuMemcpyDtoH", unsafe {
        (cuda.download)(received.as_mut_ptr(), cuda.to, BYTES)
    })?;
    if checksum(&received) == cuda.checksum {
        Ok(())
    } else {
        Err(ProofError::Corrupted)
    }
}

/// # Safety
/// `comm` and `byte` must be the library's `MPI_COMM_SELF` and `MPI_BYTE`.
unsafe fn sendrecv<H: Copy>(
    mpi: &Loaded,
    cuda: &Cuda,
    comm: H,
    byte: H,
) -> Result<c_int, LibraryError> {
    type Buffer = *mut c_void;
    // Larger than any library's MPI_Status.
    let mut status = [0u64; 16];
    // SAFETY: the signature is mpi.h's. A library that cannot take device pointers crashes this child, as intended.
    unsafe {
        let call: unsafe extern "C" fn(
            Buffer,
            c_int,
            H,
            c_int,
            c_int,
            Buffer,
            c_int,
            H,
            c_int,
            c_int,
            H,
            *mut u64,
        ) -> c_int = mpi.symbol("MPI_Sendrecv")?;
        let count = BYTES as c_int;
        Ok(call(
            cuda.from as Buffer,
            count,
            byte,
            0,
            0,
            cuda.to as Buffer,
            count,
            byte,
            0,
            0,
            comm,
            status.as_mut_ptr(),
        ))
    }
}

/// Two buffers on the first GPU: `from` holds a pattern and `to` holds zeros.
struct Cuda {
    from: DevicePointer,
    to: DevicePointer,
    checksum: u64,
    download: unsafe extern "C" fn(*mut u8, DevicePointer, usize) -> c_int,
}

impl Cuda {
    fn start() -> Result<Self, ProofError> {
        tell("stage", "starting CUDA");
        let cuda = libraries::load(None, CUDA).map_err(|_| ProofError::NoDriver)?;
        let pattern: Vec<u8> = (0..BYTES).map(|index| (index % 251) as u8).collect();
        // SAFETY: the signatures are those of cuda.h, each result has a place, and each copy is of BYTES.
        unsafe {
            let init: unsafe extern "C" fn(c_uint) -> c_int = cuda.symbol("cuInit")?;
            let get_device: unsafe extern "C" fn(*mut c_int, c_int) -> c_int =
                cuda.symbol("cuDeviceGet")?;
            let retain: unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int =
                cuda.symbol("cuDevicePrimaryCtxRetain")?;
            let set_current: unsafe extern "C" fn(*mut c_void) -> c_int =
                cuda.symbol("cuCtxSetCurrent")?;
            let allocate: unsafe extern "C" fn(*mut DevicePointer, usize) -> c_int =
                cuda.symbol("cuMemAlloc_v2")?;
            let upload: unsafe extern "C" fn(DevicePointer, *const u8, usize) -> c_int =
                cuda.symbol("cuMemcpyHtoD_v2")?;
            let (mut device, mut context) = (0, null_mut());
            check("cuInit", init(0))?;
            check("cuDeviceGet", get_device(&mut device, 0))?;
            check("cuDevicePrimaryCtxRetain", retain(&mut context, device))?;
            check("cuCtxSetCurrent", set_current(context))?;
            let filled = |bytes: &[u8]| {
                let mut buffer = 0;
                check("cuMemAlloc", allocate(&mut buffer, BYTES))?;
                check("cuMemcpyHtoD", upload(buffer, bytes.as_ptr(), BYTES)).map(|()| buffer)
            };
            let (from, to) = (filled(&pattern)?, filled(&vec![0; BYTES])?);
            // A copy from pageable memory may return before it has reached the device.
            if let Ok(synchronize) =
                cuda.symbol::<unsafe extern "C" fn() -> c_int>("cuCtxSynchronize")
            {
                check("cuCtxSynchronize", synchronize())?;
            }
            Ok(Self {
                from,
                to,
                checksum: checksum(&pattern),
                download: cuda.symbol("cuMemcpyDtoH_v2")?,
            })
        }
    }
}
