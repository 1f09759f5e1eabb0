//! The blob of variables, in the format of upstream's `pnet/nvd`. docs/formats.md has the bytes.

use super::memory::{concat, ensure_room};
use super::{Entry, ForwardError};
use crate::vars::split_entry;
use flate2::{Compression, Decompress, FlushDecompress, Status, write::ZlibEncoder};
use ruzstd::decoding::StreamingDecoder;
use std::io::{Read, Write};

/// The most that a blob may hold once inflated.
pub const MAX_RAW_BYTES: usize = 16 << 20;
/// The most variables that a job may forward.
pub const MAX_VARIABLES: usize = 100_000;
/// PMIx's own threshold.
const COMPRESS_FROM: usize = 4096;

const RECORD: &[u8] = &[0x02];
/// Debug builds of PMIx describe the types too.
const DESCRIBED_RECORD: &[u8] = &[0x09, 0x02, 0x2e];
const SEPARATOR: u8 = b':';

/// What is wrong with a blob.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BlobError {
    #[error("it is larger than the limit of {} MiB", MAX_RAW_BYTES >> 20)]
    TooLarge,
    #[error("it holds more than {MAX_VARIABLES} variables")]
    TooMany,
    /// It ends inside a record.
    #[error("it is cut short")]
    Cut,
    /// The record of this number, from 1, has this fault.
    #[error("record {0} is damaged: {1}")]
    Damaged(usize, &'static str),
    /// The stream of this codec cannot be decompressed.
    #[error("its {0} stream is damaged or cut short")]
    BadStream(&'static str),
    /// It decompresses to another length than this.
    #[error("its stream does not hold the {0} bytes it claims")]
    WrongSize(usize),
    /// It goes on after its stream.
    #[error("bytes follow its compressed stream")]
    TrailingBytes,
    /// It uses this codec, which is not read.
    #[error("it is compressed with {0}, and only zlib and zstd are read")]
    Codec(&'static str),
}

/// Packed variables, as they travel.
#[derive(Debug, PartialEq)]
pub struct Blob {
    /// Whether the bytes are a length and a compressed stream.
    pub compressed: bool,
    pub bytes: Vec<u8>,
}

/// Packs `entries`, and compresses them where that pays.
pub fn encode(entries: &[Entry]) -> Result<Blob, BlobError> {
    let mut raw = Vec::new();
    for entry in entries {
        let (name, value) = split_entry(entry);
        raw.extend(RECORD);
        put_string(&mut raw, name);
        put_string(&mut raw, value);
        raw.push(SEPARATOR);
    }
    if raw.len() > MAX_RAW_BYTES {
        return Err(BlobError::TooLarge);
    }
    if entries.len() > MAX_VARIABLES {
        return Err(BlobError::TooMany);
    }
    Ok(match compress(&raw) {
        Some(bytes) => Blob {
            compressed: true,
            bytes,
        },
        None => Blob {
            compressed: false,
            bytes: raw,
        },
    })
}

/// Writes twice the length, NUL included, seven bits to a byte with the low bits first, and then
/// the string. The high bit of a byte says that another follows. So `AB` becomes `06 41 42 00`.
fn put_string(raw: &mut Vec<u8>, text: &[u8]) {
    let mut number = 2 * (text.len() + 1);
    while number >= 0x80 {
        raw.push(number as u8 | 0x80);
        number >>= 7;
    }
    raw.push(number as u8);
    raw.extend(text);
    raw.push(0);
}

fn compress(raw: &[u8]) -> Option<Vec<u8>> {
    if raw.len() < COMPRESS_FROM {
        return None;
    }
    let mut encoder = ZlibEncoder::new(
        (raw.len() as u32).to_ne_bytes().to_vec(),
        Compression::fast(),
    );
    encoder.write_all(raw).ok()?;
    encoder
        .finish()
        .ok()
        .filter(|bytes| bytes.len() < raw.len())
}

/// Adds the blob's variables to `entries`, which are of no use after an error.
pub fn unpack(
    compressed: bool,
    bytes: &[u8],
    entries: &mut Vec<Entry>,
) -> Result<(), ForwardError> {
    if bytes.len() > MAX_RAW_BYTES {
        return Err(BlobError::TooLarge.into());
    }
    if compressed {
        read_records(&decompress(bytes)?, entries)
    } else {
        read_records(bytes, entries)
    }
}

/// A compressed blob is its inflated size in four bytes, then a stream whose first bytes tell its codec.
pub(crate) fn decompress(bytes: &[u8]) -> Result<Vec<u8>, ForwardError> {
    let (size, stream) = bytes.split_first_chunk().ok_or(BlobError::Cut)?;
    let size = u32::from_ne_bytes(*size) as usize;
    if size > MAX_RAW_BYTES {
        return Err(BlobError::TooLarge.into());
    }
    // One byte more shows a stream that is longer than it claims.
    let mut raw = Vec::new();
    raw.try_reserve_exact(size + 1)?;
    let unread = match *stream {
        [] | [_] => Err(BlobError::Cut),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            let window = zstd_window(stream).ok_or(BlobError::BadStream("zstd"))?;
            // The decoder doubles its buffer until that holds a window, and copies as it does.
            ensure_room(4 * window)?;
            unzstd(stream, size, &mut raw).ok_or(BlobError::BadStream("zstd"))
        }
        [0x04, 0x22, 0x4d, 0x18, ..] => Err(BlobError::Codec("lz4")),
        [method, flags, ..] if is_zlib_header(method, flags) => {
            ensure_room(0)?;
            inflate(stream, size, &mut raw).ok_or(BlobError::BadStream("zlib"))
        }
        _ => Err(BlobError::Codec("another codec, perhaps lz4")),
    }?;
    if raw.len() != size {
        return Err(BlobError::WrongSize(size).into());
    }
    if unread > 0 {
        return Err(BlobError::TrailingBytes.into());
    }
    Ok(raw)
}

/// RFC 1950: the method is deflate, and the two bytes together are a multiple of 31.
fn is_zlib_header(method: u8, flags: u8) -> bool {
    method & 0x0f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0
}

/// Fills `raw`, stopping once it is longer than `size`, and returns how many bytes of `stream` were left.
fn inflate(stream: &[u8], size: usize, raw: &mut Vec<u8>) -> Option<usize> {
    let mut inflater = Decompress::new(true);
    let status = inflater.decompress_vec(stream, raw, FlushDecompress::None);
    if status.ok()? != Status::StreamEnd && raw.len() <= size {
        return None;
    }
    Some(stream.len() - inflater.total_in() as usize)
}

/// Returns how much output the decoder keeps in memory, or `None` if that is over our limit.
fn zstd_window(stream: &[u8]) -> Option<usize> {
    let content_size = StreamingDecoder::new(stream).ok()?.decoder.content_size();
    // A frame without the single-segment flag states its window's size, as a power of two.
    let window = match *stream {
        [_, _, _, _, descriptor, window, ..] if descriptor & 0x20 == 0 => 1 << (10 + (window >> 3)),
        _ => content_size,
    };
    let limit = MAX_RAW_BYTES as u64;
    (content_size <= limit && window <= 2 * limit).then_some(window as usize)
}

/// Works as [`inflate`] does.
fn unzstd(mut stream: &[u8], size: usize, raw: &mut Vec<u8>) -> Option<usize> {
    let mut decoder = StreamingDecoder::new(&mut stream).ok()?;
    decoder
        .by_ref()
        .take(size as u64 + 1)
        .read_to_end(raw)
        .ok()?;
    let frame = decoder.into_frame_decoder();
    let intact = frame
        .get_checksum_from_data()
        .is_none_or(|sum| Some(sum) == frame.get_calculated_checksum());
    (intact || raw.len() > size).then_some(stream.len())
}

fn read_records(mut rest: &[u8], entries: &mut Vec<Entry>) -> Result<(), ForwardError> {
    let earlier = entries.len();
    while !rest.is_empty() {
        let record = entries.len() - earlier + 1;
        if record > MAX_VARIABLES {
            return Err(BlobError::TooMany.into());
        }
        let (name, value) = take_record(&mut rest, record)?;
        entries.try_reserve(1)?;
        entries.push(concat(&[name, b"=", value])?);
    }
    Ok(())
}

fn take_record<'a>(rest: &mut &'a [u8], record: usize) -> Result<(&'a [u8], &'a [u8]), BlobError> {
    *rest = match rest
        .strip_prefix(RECORD)
        .or_else(|| rest.strip_prefix(DESCRIBED_RECORD))
    {
        Some(rest) => rest,
        None if DESCRIBED_RECORD.starts_with(rest) => return Err(BlobError::Cut),
        None => return Err(BlobError::Damaged(record, "it is not a variable")),
    };
    let name = take_string(rest, record)?;
    let value = take_string(rest, record)?;
    take(rest, 1)?; // the separator, which only matters when appending
    if name.is_empty() || name.contains(&b'=') {
        return Err(BlobError::Damaged(record, "its name is empty or holds '='"));
    }
    Ok((name, value))
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Result<&'a [u8], BlobError> {
    let (taken, left) = rest.split_at_checked(count).ok_or(BlobError::Cut)?;
    *rest = left;
    Ok(taken)
}

/// Reads what [`put_string`] writes. A NULL string, whose length is 0, reads as an empty one.
fn take_string<'a>(rest: &mut &'a [u8], record: usize) -> Result<&'a [u8], BlobError> {
    let length = take_length(rest, record)?;
    match take(rest, length)? {
        [] => Ok(&[]),
        [text @ .., 0] if !text.contains(&0) => Ok(text),
        _ => Err(BlobError::Damaged(
            record,
            "a string does not end where its length says",
        )),
    }
}

fn take_length(rest: &mut &[u8], record: usize) -> Result<usize, BlobError> {
    let impossible = BlobError::Damaged(record, "a string has an impossible length");
    let mut number = 0u64;
    // Five bytes hold any 32-bit number.
    for index in 0..5 {
        let byte = take(rest, 1)?[0];
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            // The lowest bit is the sign.
            if number & 1 == 1 {
                return Err(impossible);
            }
            return Ok((number / 2).try_into().unwrap_or(usize::MAX));
        }
    }
    Err(impossible)
}
