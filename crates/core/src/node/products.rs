//! The products whose ids say what they are for. A new board is one row.

use super::PciId;
use super::catalog::MELLANOX;

/// What a card is for, where its identity says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Manages a GPU board's NVLink switches, and its ports lead nowhere else.
    NvlinkManagement,
    /// Serves storage and the front end.
    Dpu,
    /// A BlueField that is built to be a rail.
    SuperNic,
    /// A BlueField on a board that may be either.
    DpuOrSuperNic,
}

/// What tells one board from others with the same chip.
enum Mark {
    Board(&'static str),
    Subsystem(u16, u16),
    None,
}

const CONNECTX_7: u16 = 0x1021;
const BLUEFIELD_3: u16 = 0xa2dc;
/// ConnectX-8 and ConnectX-9.
const DATA_DIRECT_CARDS: &[u16] = &[0x1023, 0x1025];
/// The vendor and device of a card's second function, on a GPU's switch.
pub const DATA_DIRECT_FUNCTION: (u16, u16) = (0x15b3, 0x2100);
/// On boards with these GPUs (GB300), the nth card does not belong to the nth GPU.
const CROSSWISE_GPUS: &[(u16, u16)] = &[(0x10de, 0x31c2)];

/// The GPUs that come only on boards of four or eight.
#[rustfmt::skip]
const BOARD_GPUS: &[(u16, &[u16])] = &[
    (0x10de, &[0x20b0, 0x20b2, 0x20f3]),         // HGX A100 and A800
    (0x10de, &[0x2324, 0x2329, 0x2330, 0x2335]), // HGX H800, H20, H100 and H200
    (0x10de, &[0x2901, 0x3182]),                 // HGX B200 and B300
    (0x1002, &[0x74a1, 0x74a5, 0x75a3]),         // MI300X, MI325X and MI355X
];

/// Mellanox's devices, by the first row that matches.
#[rustfmt::skip]
const ROLES: &[(u16, Mark, Role)] = &[
    (CONNECTX_7, Mark::Subsystem(0x15b3, 0x0087), Role::NvlinkManagement), // HGX B200
    (CONNECTX_7, Mark::Board("MT_0000001121"), Role::NvlinkManagement),    // HGX B200
    (CONNECTX_7, Mark::Board("NVD0000000079"), Role::NvlinkManagement),    // HGX B300
    (BLUEFIELD_3, Mark::Board("MT_0000001069"), Role::SuperNic),
    (BLUEFIELD_3, Mark::Board("MT_0000000884"), Role::Dpu),
    (BLUEFIELD_3, Mark::Board("MT_0000001188"), Role::Dpu),
    (BLUEFIELD_3, Mark::None, Role::DpuOrSuperNic),
    (0xa2d6, Mark::None, Role::DpuOrSuperNic), // BlueField-2
    (0xa2df, Mark::None, Role::Dpu),           // BlueField-4
];

impl PciId {
    fn roles(self) -> impl Iterator<Item = &'static (u16, Mark, Role)> {
        let is_mellanox = MELLANOX.contains(&self.vendor);
        ROLES
            .iter()
            .filter(move |&&(device, ..)| is_mellanox && device == self.device)
    }

    pub(crate) fn role(self, board: Option<&str>, subsystem: Option<(u16, u16)>) -> Option<Role> {
        let row = self.roles().find(|(_, mark, _)| match *mark {
            Mark::Board(id) => board == Some(id),
            Mark::Subsystem(vendor, device) => subsystem == Some((vendor, device)),
            Mark::None => true,
        });
        row.map(|&(_, _, role)| role)
    }

    /// Tells whether the board's id can change the role, and so is worth a read.
    pub fn has_known_boards(self) -> bool {
        self.roles()
            .any(|(_, mark, _)| matches!(mark, Mark::Board(_)))
    }

    pub fn may_manage_nvlink(self) -> bool {
        self.roles()
            .any(|&(_, _, role)| role == Role::NvlinkManagement)
    }

    pub fn has_data_direct(self) -> bool {
        MELLANOX.contains(&self.vendor) && DATA_DIRECT_CARDS.contains(&self.device)
    }

    /// Tells whether `count` of these GPUs are a whole board.
    pub(crate) fn fills_board(self, count: usize) -> bool {
        let is_listed = |&(vendor, devices): &(u16, &[u16])| {
            vendor == self.vendor && devices.contains(&self.device)
        };
        matches!(count, 4 | 8) && BOARD_GPUS.iter().any(is_listed)
    }

    pub(crate) fn is_wired_crosswise(self) -> bool {
        CROSSWISE_GPUS.contains(&(self.vendor, self.device))
    }
}
