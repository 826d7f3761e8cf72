//! Writing whole blocks past the page cache, and giving them back.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A direct write needs its memory, its offset and its length to be multiples of this.
pub(super) const BLOCK: usize = 4096;

/// Content in memory that begins at a block.
pub(super) struct Blocks {
    pub bytes: Vec<u8>,
    lead: usize,
}

impl Blocks {
    pub fn with_capacity(size: usize) -> Self {
        let mut bytes = Vec::with_capacity(size + 3 * BLOCK);
        let lead = first_block(&bytes);
        bytes.resize(lead, 0);
        Self { bytes, lead }
    }

    pub fn length(&self) -> usize {
        self.bytes.len() - self.lead
    }

    /// Pads it to whole blocks.
    pub fn write_at(mut self, file: &File, offset: u64) -> io::Result<()> {
        let padded = self.length().next_multiple_of(BLOCK);
        self.bytes.resize(padded + BLOCK, 0);
        let start = first_block(&self.bytes);
        // It has moved if it outgrew its capacity.
        if start != self.lead {
            self.bytes.copy_within(self.lead..self.lead + padded, start);
        }
        let blocks = &self.bytes[start..start + padded];
        write_directly(file, blocks, offset).or_else(|_| file.write_all_at(blocks, offset))
    }
}

fn first_block(bytes: &[u8]) -> usize {
    bytes.as_ptr().addr().wrapping_neg() % BLOCK
}

/// Past the page cache, since the file is seldom read. A file system may refuse that, or want larger blocks.
#[cfg(target_os = "linux")]
fn write_directly(file: &File, blocks: &[u8], offset: u64) -> io::Result<()> {
    use rustix::fs::{OFlags, fcntl_setfl};

    fcntl_setfl(file, OFlags::DIRECT)?;
    file.write_all_at(blocks, offset).inspect_err(|_| _ = fcntl_setfl(file, OFlags::empty()))
}

#[cfg(not(target_os = "linux"))]
fn write_directly(_: &File, _: &[u8], _: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// When it returns, the file has nothing of what stood in `ranges`.
pub(super) fn clear(path: &Path, ranges: impl Iterator<Item = Range<u64>>) -> io::Result<()> {
    let mut ranges = ranges.filter(|range| !range.is_empty()).peekable();
    if ranges.peek().is_none() {
        return Ok(());
    }
    let file = File::options().write(true).open(path)?;
    for range in ranges {
        make_hole(&file, &range)
            .or_else(|_| range.step_by(BLOCK).try_for_each(|at| file.write_all_at(&[0; BLOCK], at)))?;
    }
    file.sync_all()
}

#[cfg(target_os = "linux")]
fn make_hole(file: &File, range: &Range<u64>) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};

    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range.start, range.end - range.start)?)
}

#[cfg(not(target_os = "linux"))]
fn make_hole(_: &File, _: &Range<u64>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
