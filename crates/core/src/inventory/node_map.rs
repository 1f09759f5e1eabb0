//! The hosts of a job, from `PMIX_NODE_MAP`. PMIx has no public call that reads it.

use crate::forward::blob::decompress;

/// Reads the two forms that PMIx makes by default: `raw:a,b`, and that list compressed after a heading
/// `blob:`, `component=zlib:` and `size=N:`, each ended by a NUL.
pub fn hosts_in(map: &[u8]) -> Option<Vec<String>> {
    let mut parts = map.splitn(4, |&byte| byte == 0);
    let list = match parts.next()? {
        b"blob:" => {
            let size = std::str::from_utf8(parts.nth(1)?).ok()?;
            let size: usize = size
                .strip_prefix("size=")?
                .strip_suffix(':')?
                .parse()
                .ok()?;
            decompress(parts.next()?.get(..size)?).ok()?
        }
        text => text.strip_prefix(b"raw:")?.to_vec(),
    };
    let list = String::from_utf8(list).ok()?;
    Some(list.split(',').map(String::from).collect())
}
