//! The files in `packs/`, which hold packs one after another.
//!
//! To append to a file costs half of what a new one does. A pack that is removed leaves a hole, which takes no
//! room, and a file goes with its last pack.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::blocks::{BLOCK, Blocks, clear};

pub(super) const FOLDER: &str = "packs";
/// A pack's id says where it is: its file's number, its first block there, and how many blocks it has.
const START_BITS: u32 = 14;
const LENGTH_BITS: u32 = 20;
/// No pack begins past this in its file. Only Linux makes holes here, so elsewhere each has a file to itself.
const FILE_BLOCKS: u64 = if cfg!(target_os = "linux") { 1 << START_BITS } else { 1 };
/// One of more blocks gets a file to itself, since writes to one file wait for each other.
const LONGEST_SHARED: u64 = 1024;

pub(super) struct PackFiles {
    path: PathBuf,
    folder: File,
    layout: Mutex<Layout>,
    removing: Mutex<()>,
}

struct Layout {
    /// The packs that have been given a place, and not been marked as unused.
    held: BTreeSet<i64>,
    unused: Vec<i64>,
    last_file: u64,
    /// Where that file goes on. `None` if it takes no more.
    next_block: Option<u64>,
}

#[derive(Clone, Copy)]
struct Place {
    file: u64,
    start: u64,
    blocks: u64,
}

impl PackFiles {
    /// Removes all that a crash has left between the packs that are `held`.
    pub fn open(data_dir: &Path, held: BTreeSet<i64>) -> io::Result<Self> {
        let path = data_dir.join(FOLDER);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        File::open(data_dir)?.sync_all()?;
        let last_file = held.last().map_or(0, |id| file_of(*id));
        let layout = Layout { held, unused: Vec::new(), last_file, next_block: None };
        for number in numbers_in(&path)? {
            let (file, mut gaps, mut end) = (path.join(number.to_string()), Vec::new(), 0);
            for bytes in layout.held_in(number).map(Place::bytes) {
                gaps.push(std::mem::replace(&mut end, bytes.end)..bytes.start);
            }
            match end {
                0 => fs::remove_file(file)?,
                _ => clear(&file, gaps.into_iter().chain(Some(end..file.metadata()?.len())))?,
            }
        }
        Ok(Self { folder: File::open(&path)?, path, layout: layout.into(), removing: Mutex::default() })
    }

    /// Returns its id once it is on disk.
    pub fn write(&self, content: Blocks) -> io::Result<i64> {
        let place = self.place(content.length().div_ceil(BLOCK) as u64)?;
        // Each write opens the file anew, since a failed flush is reported once for each opening.
        let written = File::options().write(true).open(self.path_of(place.file)).and_then(|file| {
            content.write_at(&file, place.bytes().start)?;
            file.sync_data()
        });
        written.map(|()| place.id()).inspect_err(|_| {
            // The disk may be full, and the write is soon tried again.
            self.mark_unused(vec![place.id()]);
            let _ = self.remove_unused();
        })
    }

    /// `None` if the pack is no longer there.
    pub fn read(&self, id: i64, range: Range<usize>) -> io::Result<Option<Vec<u8>>> {
        let (place, mut bytes) = (Place::of(id), vec![0; range.len()]);
        let read = File::open(self.path_of(place.file))
            .and_then(|file| file.read_exact_at(&mut bytes, place.bytes().start + range.start as u64));
        // Asked afterwards, since a hole reads as zeros.
        if self.layout.lock().held.contains(&id) { read.map(|()| Some(bytes)) } else { Ok(None) }
    }

    pub fn mark_unused(&self, ids: Vec<i64>) {
        let mut layout = self.layout.lock();
        ids.iter().for_each(|id| _ = layout.held.remove(id));
        layout.unused.extend(ids);
    }

    /// When it returns, all that were marked before are gone for good.
    pub fn remove_unused(&self) -> io::Result<()> {
        let _alone = self.removing.lock();
        let mut unused = std::mem::take(&mut self.layout.lock().unused);
        unused.sort_unstable();
        let by_file = unused.chunk_by(|one, other| file_of(*one) == file_of(*other));
        let removed = by_file.map(|ids| self.remove(ids).inspect_err(|_| self.mark_unused(ids.to_vec())));
        // All are tried, so that one file that fails holds up no other.
        Vec::from_iter(removed).into_iter().collect()
    }

    pub fn name_of(&self, id: i64) -> PathBuf {
        self.path_of(file_of(id))
    }

    /// They are in one file.
    fn remove(&self, ids: &[i64]) -> io::Result<()> {
        let file = ids.first().map_or(0, |id| file_of(*id));
        let is_empty = self.layout.lock().close_if_empty(file);
        let removed = match is_empty {
            true => fs::remove_file(self.path_of(file)).and_then(|()| self.folder.sync_all()),
            false => clear(&self.path_of(file), ids.iter().map(|id| Place::of(*id).bytes())),
        };
        removed.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
    }

    fn place(&self, blocks: u64) -> io::Result<Place> {
        if blocks >> LENGTH_BITS > 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (mut layout, is_shared) = (self.layout.lock(), blocks <= LONGEST_SHARED);
        let start = layout.next_block.take().filter(|_| is_shared);
        if start.is_none() {
            layout.last_file += 1;
            File::options().write(true).create_new(true).mode(0o600).open(self.path_of(layout.last_file))?;
            self.folder.sync_all()?;
        }
        let place = Place { file: layout.last_file, start: start.unwrap_or(0), blocks };
        layout.next_block = Some(place.start + blocks).filter(|next| is_shared && *next < FILE_BLOCKS);
        layout.held.insert(place.id());
        Ok(place)
    }

    fn path_of(&self, file: u64) -> PathBuf {
        self.path.join(file.to_string())
    }
}

pub(super) fn file_of(pack: i64) -> u64 {
    Place::of(pack).file
}

/// Those of the files in `folder`, if that is there.
pub(super) fn numbers_in(folder: &Path) -> io::Result<BTreeSet<u64>> {
    let entries = if folder.exists() { fs::read_dir(folder)?.collect::<io::Result<_>>()? } else { Vec::new() };
    let numbers = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    Ok(numbers.map(u64::from).collect())
}

impl Layout {
    fn held_in(&self, file: u64) -> impl Iterator<Item = Place> {
        let places = self.held.range(Place { file, start: 0, blocks: 0 }.id()..).map(|id| Place::of(*id));
        places.take_while(move |place| place.file == file)
    }

    /// Returns whether it is empty, and then no pack will be put into it.
    fn close_if_empty(&mut self, file: u64) -> bool {
        let is_empty = self.held_in(file).next().is_none();
        self.next_block.take_if(|_| is_empty && file == self.last_file);
        is_empty
    }
}

impl Place {
    fn of(id: i64) -> Self {
        let (id, low) = (id.cast_unsigned(), |number: u64, bits: u32| number & ((1 << bits) - 1));
        Self {
            file: id >> (START_BITS + LENGTH_BITS),
            start: low(id >> LENGTH_BITS, START_BITS),
            blocks: low(id, LENGTH_BITS),
        }
    }

    fn id(self) -> i64 {
        ((self.file << START_BITS | self.start) << LENGTH_BITS | self.blocks).cast_signed()
    }

    fn bytes(self) -> Range<u64> {
        self.start * BLOCK as u64..(self.start + self.blocks) * BLOCK as u64
    }
}
