//! Asking the kernel for a table over netlink, and taking its answers apart.

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};
use std::io;
use std::time::{Duration, Instant};

// From linux/netlink.h.
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST_DUMP: u16 = 0x301;
const NLA_TYPE_MASK: u16 = 0x3fff;
const HEADING: usize = 16;

/// A card's firmware answers for each queue pair, and a large job has very many.
const LONGEST_DUMP: Duration = Duration::from_secs(2);

pub fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_ne_bytes)
}

/// Returns each attribute's kind and value.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let length = usize::from(u16::from_ne_bytes(field(bytes, 0)?));
        let (kind, value) = (u16::from_ne_bytes(field(bytes, 2)?), bytes.get(4..length)?);
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind & NLA_TYPE_MASK, value))
    })
}

pub fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    let (_, value) = attributes(bytes).find(|&(found, _)| found == kind)?;
    Some(value)
}

/// Reads an attribute that is a string, without its NUL.
pub fn text(bytes: &[u8], kind: u16) -> Option<String> {
    let text = String::from_utf8_lossy(attribute(bytes, kind)?);
    Some(text.trim_end_matches('\0').into())
}

/// Sends one request, and hands the body of each answer to `each`, which returns `None` for one that it passes
/// over. Routing is the protocol `None`.
pub fn dump(
    protocol: Option<Protocol>,
    kind: u16,
    body: &[u8],
    mut each: impl FnMut(&[u8]) -> Option<()>,
) -> io::Result<()> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = net::socket_with(family, SocketType::RAW, flags, protocol)?;
    let length = (HEADING + body.len()) as u32;
    let request = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &NLM_F_REQUEST_DUMP.to_ne_bytes(),
        &[0; 8],
        body,
    ];
    net::send(&socket, &request.concat(), SendFlags::empty())?;
    let (mut buffer, deadline) = (vec![0; 32 << 10], Instant::now() + LONGEST_DUMP);
    while Instant::now() < deadline {
        let (length, _) =
            retry_on_intr(|| net::recv(&socket, &mut buffer[..], RecvFlags::empty()))?;
        let mut rest = &buffer[..length];
        while let Some(body) = word(rest, 0).and_then(|end| rest.get(HEADING..end as usize)) {
            let kind = field(rest, 4).map(u16::from_ne_bytes);
            if matches!(kind, Some(NLMSG_DONE | NLMSG_ERROR)) {
                return match word(body, 0).unwrap_or(0) as i32 {
                    0 => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code.wrapping_neg())),
                };
            }
            each(body);
            let end = (HEADING + body.len()).next_multiple_of(4);
            rest = rest.get(end..).unwrap_or_default();
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}
