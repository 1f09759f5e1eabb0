//! The part of libibverbs' ABI that RDMA writes need, as `<infiniband/verbs.h>` has had it since version 1.1.
//!
//! The crates for it either link the library, load it whenever the program starts, or are under a licence that
//! deny.toml refuses. tests/links/verbs.c is built against the real header, and so checks these layouts. Types that only
//! the library allocates end after the last member that is read.

#![allow(dead_code, reason = "members are there for the layout")]

use crate::libraries::{LibraryError, Loaded};
use std::ffi::{c_char, c_int, c_void};

pub const ACCESS_LOCAL_WRITE: u32 = 1;
pub const ACCESS_REMOTE_WRITE: u32 = 1 << 1;
pub const ACCESS_RELAXED_ORDERING: u32 = 1 << 20;
pub const QPT_RC: u32 = 2;
pub const QPS_INIT: u32 = 1;
pub const QPS_RTR: u32 = 2;
pub const QPS_RTS: u32 = 3;
pub const WR_RDMA_WRITE: u32 = 0;
pub const SEND_SIGNALED: u32 = 1 << 1;
pub const WC_SUCCESS: u32 = 0;
pub const WC_RETRY_EXC_ERR: u32 = 12;
pub const QPF_GRH_REQUIRED: u8 = 1;

pub const QP_STATE: c_int = 1;
pub const QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const QP_PKEY_INDEX: c_int = 1 << 4;
pub const QP_PORT: c_int = 1 << 5;
pub const QP_AV: c_int = 1 << 7;
pub const QP_PATH_MTU: c_int = 1 << 8;
pub const QP_TIMEOUT: c_int = 1 << 9;
pub const QP_RETRY_CNT: c_int = 1 << 10;
pub const QP_RNR_RETRY: c_int = 1 << 11;
pub const QP_RQ_PSN: c_int = 1 << 12;
pub const QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const QP_SQ_PSN: c_int = 1 << 16;
pub const QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const QP_DEST_QPN: c_int = 1 << 20;

pub type Device = c_void;
pub type Pd = c_void;
pub type Cq = c_void;

/// The header's inline `ibv_poll_cq` and `ibv_post_send` call through this table.
#[repr(C)]
pub struct Context {
    device: *mut Device,
    ops_before_poll_cq: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int,
    ops_before_post_send: [usize; 13],
    pub post_send: unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int,
}

#[repr(C)]
pub struct Mr {
    context_pd_addr_length: [usize; 4],
    handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct Qp {
    pointers: [usize; 6],
    handle: u32,
    pub qp_num: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct DeviceAttr {
    before: [u64; 12],
    pub vendor_id: u32,
    after: [u64; 16],
}

#[repr(C)]
#[derive(Default)]
pub struct PortAttr {
    state_and_max_mtu: [u32; 2],
    pub active_mtu: u32,
    before_pkey_tbl_len: [u32; 5],
    pub pkey_tbl_len: u16,
    pub lid: u16,
    before_flags: [u8; 11],
    pub flags: u8,
    after: [u32; 4],
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct Gid(pub [u8; 16]);

#[repr(C)]
#[derive(Default)]
pub struct QpCap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
pub struct QpInitAttr {
    pub qp_context: *mut c_void,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut c_void,
    pub cap: QpCap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct GlobalRoute {
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct AhAttr {
    pub grh: GlobalRoute,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct QpAttr {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    pub cap: QpCap,
    pub ah_attr: AhAttr,
    pub alt_ah_attr: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: u8,
    pub sq_draining: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    pub rate_limit: u32,
}

#[repr(C)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: *mut SendWr,
    pub sg_list: *mut Sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    pub imm_data: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub other_opcodes: [u64; 9],
}

#[repr(C)]
#[derive(Default)]
pub struct Wc {
    pub wr_id: u64,
    pub status: u32,
    after: [u32; 9],
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Functions {
            pub fn load(library: &Loaded) -> Result<Self, LibraryError> {
                // SAFETY: the signatures are those of verbs.h.
                unsafe { Ok(Self { $($name: library.symbol(concat!("ibv_", stringify!($name)))?,)* }) }
            }
        }
    };
}

functions! {
    get_device_list(*mut c_int) -> *mut *mut Device;
    get_device_name(*mut Device) -> *const c_char;
    open_device(*mut Device) -> *mut Context;
    query_device(*mut Context, *mut DeviceAttr) -> c_int;
    query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    query_pkey(*mut Context, u8, c_int, *mut u16) -> c_int;
    query_gid(*mut Context, u8, c_int, *mut Gid) -> c_int;
    alloc_pd(*mut Context) -> *mut Pd;
    reg_mr_iova2(*mut Pd, *mut c_void, usize, u64, u32) -> *mut Mr;
    create_cq(*mut Context, c_int, *mut c_void, *mut c_void, c_int) -> *mut Cq;
    destroy_cq(*mut Cq) -> c_int;
    create_qp(*mut Pd, *mut QpInitAttr) -> *mut Qp;
    modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    destroy_qp(*mut Qp) -> c_int;
}
