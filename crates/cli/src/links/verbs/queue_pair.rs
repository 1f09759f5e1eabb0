//! A reliable connection, and the writes on it. Whatever fails after it is made leaves it unusable. A peer that does not
//! answer is a result; any other failure is kept as the card's error.

use super::{Address, BUFFER_BYTES, Port, Route, VerbsError, done, made, sys};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};
use std::ptr::null_mut;

/// 4.096 µs times two to this power, about a second, before a packet is sent again.
const ACK_TIMEOUT: u8 = 18;
const PSN_MASK: u32 = 0xff_ffff;

/// A queue pair's number, and the first packet number that it expects. That is random because LIDs and queue pair
/// numbers repeat on separate InfiniBand networks, where a write can arrive at a queue pair that it was not meant for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Endpoint(u32, u32);

pub struct CardFailure {
    /// Whether it is the peer's card that refused a write.
    pub is_remote: bool,
    pub text: String,
}

/// What a completion's status says, unless it is only that nobody answered.
fn completion_failure(status: u32) -> Option<CardFailure> {
    let (is_remote, name) = match status {
        sys::WC_RETRY_EXC_ERR => return None,
        1 => (false, "local length error"),
        2 => (false, "local queue pair operation error"),
        4 => (false, "local protection error"),
        5 => (false, "work request flushed"),
        7 => (false, "bad response"),
        9 => (true, "remote invalid request"),
        10 => (true, "remote access error"),
        11 => (true, "remote operation error"),
        19 => (false, "fatal error"),
        _ => (false, "an error"),
    };
    let write = if is_remote {
        "a write to it"
    } else {
        "a write"
    };
    Some(CardFailure {
        is_remote,
        text: format!("{write} failed with {name} (status {status})"),
    })
}

/// Connecting on RoCE asks the kernel for the peer's Ethernet address, which fails in these ways if there is no path.
fn is_unreachable(error: &VerbsError) -> bool {
    use libc::{EADDRNOTAVAIL, EHOSTUNREACH, ENETUNREACH, ENODATA, ENODEV, ENXIO, ETIMEDOUT};
    let VerbsError::Call(_, error) = error else {
        return false;
    };
    matches!(
        error.raw_os_error(),
        Some(ETIMEDOUT | ENETUNREACH | EHOSTUNREACH | ENXIO | ENODATA | ENODEV | EADDRNOTAVAIL)
    )
}

pub struct QueuePair<'a> {
    pub endpoint: Endpoint,
    /// The calls of [`write`](Self::write) that have not completed.
    pub in_flight: usize,
    pub error: Option<CardFailure>,
    port: &'a Port,
    cq: *mut sys::Cq,
    qp: *mut sys::Qp,
    /// From when it is connected until it fails.
    peer: Option<Address>,
}

// SAFETY: libibverbs ties nothing to a thread.
unsafe impl Send for QueuePair<'_> {}

impl Port {
    /// `depth` counts writes of up to [`BUFFER_BYTES`].
    pub fn queue_pair(&self, depth: usize) -> Result<QueuePair<'_>, VerbsError> {
        // SAFETY: the context is open for good. After an error every write completes, so there is room for all.
        let cq = unsafe {
            (self.verbs.create_cq)(self.context, depth as i32, null_mut(), null_mut(), 0)
        };
        let mut made_so_far = QueuePair {
            endpoint: Endpoint(0, 0),
            in_flight: 0,
            error: None,
            port: self,
            cq: made("create_cq", cq)?,
            qp: null_mut(),
            peer: None,
        };
        made_so_far.create(depth).map(|()| made_so_far)
    }

    /// `None` if no packet could get there.
    fn path_to(&self, peer: Route) -> Option<sys::AhAttr> {
        let mut path = sys::AhAttr {
            port_num: self.number,
            sl: self.service_level,
            ..Default::default()
        };
        let global_address = match (self.address.route, peer) {
            (
                Route::Lid {
                    gid: own,
                    needs_header: we_need_header,
                    ..
                },
                Route::Lid {
                    lid,
                    gid,
                    needs_header,
                },
            ) if own.segments()[..4] == gid.segments()[..4] => {
                path.dlid = lid;
                (we_need_header || needs_header).then_some(gid)
            }
            (Route::Roce(own), Route::Roce(gid))
                if own.to_ipv4_mapped().is_some() == gid.to_ipv4_mapped().is_some() =>
            {
                Some(gid)
            }
            _ => return None,
        };
        if let Some(gid) = global_address {
            path.is_global = 1;
            path.grh.dgid = gid.octets();
            path.grh.sgid_index = self.gid_index;
            path.grh.hop_limit = u8::MAX;
            path.grh.traffic_class = self.traffic_class;
        }
        Some(path)
    }
}

impl QueuePair<'_> {
    fn create(&mut self, depth: usize) -> Result<(), VerbsError> {
        let mut wanted = sys::QpInitAttr {
            qp_context: null_mut(),
            send_cq: self.cq,
            recv_cq: self.cq,
            srq: null_mut(),
            cap: sys::QpCap {
                max_send_wr: depth as u32,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: sys::QPT_RC,
            sq_sig_all: 0,
        };
        // SAFETY: the domain and the completion queue outlive the queue pair, which is checked before it is read.
        let number = unsafe {
            self.qp = made(
                "create_qp",
                (self.port.verbs.create_qp)(self.port.pd, &mut wanted),
            )?;
            (*self.qp).qp_num
        };
        self.endpoint = Endpoint(
            number,
            RandomState::new().hash_one(number) as u32 & PSN_MASK,
        );
        let init = sys::QpAttr {
            qp_state: sys::QPS_INIT,
            port_num: self.port.number,
            pkey_index: self.port.partition_index,
            qp_access_flags: sys::ACCESS_REMOTE_WRITE,
            ..Default::default()
        };
        self.modify(
            init,
            sys::QP_PKEY_INDEX | sys::QP_PORT | sys::QP_ACCESS_FLAGS,
        )
    }

    fn modify(&mut self, mut attr: sys::QpAttr, mask: i32) -> Result<(), VerbsError> {
        // SAFETY: the queue pair is ours, and the attributes outlive the call.
        let status =
            unsafe { (self.port.verbs.modify_qp)(self.qp, &mut attr, sys::QP_STATE | mask) };
        done("modify_qp", status)
    }

    pub fn connect(&mut self, peer: Address, Endpoint(number, psn): Endpoint) {
        let Some(path) = self.port.path_to(peer.route) else {
            return;
        };
        let to_receive = sys::QpAttr {
            qp_state: sys::QPS_RTR,
            path_mtu: peer.mtu.min(self.port.address.mtu),
            dest_qp_num: number,
            rq_psn: self.endpoint.1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            ah_attr: path,
            ..Default::default()
        };
        let receiving = sys::QP_AV
            | sys::QP_PATH_MTU
            | sys::QP_DEST_QPN
            | sys::QP_RQ_PSN
            | sys::QP_MAX_DEST_RD_ATOMIC
            | sys::QP_MIN_RNR_TIMER;
        let to_send = sys::QpAttr {
            qp_state: sys::QPS_RTS,
            sq_psn: psn,
            timeout: ACK_TIMEOUT,
            retry_cnt: 7,
            max_rd_atomic: 1,
            ..Default::default()
        };
        let sending = sys::QP_SQ_PSN
            | sys::QP_TIMEOUT
            | sys::QP_RETRY_CNT
            | sys::QP_RNR_RETRY
            | sys::QP_MAX_QP_RD_ATOMIC;
        let connected = self.modify(to_receive, receiving);
        match connected.and_then(|()| self.modify(to_send, sending)) {
            Ok(()) => self.peer = Some(peer),
            Err(error) if matches!(peer.route, Route::Roce(_)) && is_unreachable(&error) => {}
            Err(error) => self.fail(error.to_string()),
        }
    }

    fn fail(&mut self, text: String) {
        self.error = Some(CardFailure {
            is_remote: false,
            text,
        });
        self.give_up();
    }

    pub fn is_usable(&self) -> bool {
        self.peer.is_some()
    }

    pub fn give_up(&mut self) {
        self.peer = None;
    }

    /// Posts so many bytes in as few writes as the buffer allows, with one completion for them all.
    pub fn write(&mut self, bytes: usize) {
        let Some(peer) = self.peer else { return };
        let pieces = (0..bytes).step_by(BUFFER_BYTES).map(|before| sys::Sge {
            addr: self.port.address.buffer,
            length: (bytes - before).min(BUFFER_BYTES) as u32,
            lkey: self.port.lkey,
        });
        let mut pieces: Vec<_> = pieces.collect();
        let writes = pieces.iter_mut().map(|piece| sys::SendWr {
            wr_id: bytes as u64,
            next: null_mut(),
            sg_list: piece,
            num_sge: 1,
            opcode: sys::WR_RDMA_WRITE,
            send_flags: 0,
            imm_data: 0,
            remote_addr: peer.buffer,
            rkey: peer.rkey,
            other_opcodes: [0; 9],
        });
        let mut writes: Vec<_> = writes.collect();
        let mut first: *mut sys::SendWr = null_mut();
        for write in writes.iter_mut().rev() {
            write.send_flags = if first.is_null() {
                sys::SEND_SIGNALED
            } else {
                0
            };
            write.next = first;
            first = write;
        }
        // SAFETY: the call copies the list, whose writes all read from within the port's buffer.
        let status = unsafe { ((*self.port.context).post_send)(self.qp, first, &mut null_mut()) };
        match done("post_send", status) {
            Ok(()) => self.in_flight += 1,
            Err(error) => self.fail(error.to_string()),
        }
    }

    /// The bytes that the peer has acknowledged since the last call.
    pub fn completed(&mut self) -> u64 {
        let (mut bytes, mut completion) = (0, sys::Wc::default());
        while self.is_usable() && self.in_flight > 0 {
            // SAFETY: the queue is ours, and there is room for the one completion that is asked for.
            match unsafe { ((*self.port.context).poll_cq)(self.cq, 1, &mut completion) } {
                0 => break,
                1 if completion.status == sys::WC_SUCCESS => {
                    bytes += completion.wr_id;
                    self.in_flight -= 1;
                }
                1 => {
                    self.error = completion_failure(completion.status);
                    self.give_up();
                }
                _ => self.fail("ibv_poll_cq failed".into()),
            }
        }
        bytes
    }
}

impl Drop for QueuePair<'_> {
    fn drop(&mut self) {
        // SAFETY: both are ours and not used again, and the queue pair goes before its completion queue.
        unsafe {
            if !self.qp.is_null() {
                (self.port.verbs.destroy_qp)(self.qp);
            }
            (self.port.verbs.destroy_cq)(self.cq);
        }
    }
}
