//! Noticing that a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

pub const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// What tells one version of a file from the next.
pub type Stamp = Option<(u64, u64, i64, i64)>;

/// It follows links, so it also changes when one of them is pointed elsewhere.
pub fn stamp(file: &Path) -> Stamp {
    std::fs::metadata(file).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// Follows the stamps of something that is loaded from files.
pub struct Watch<T> {
    loaded: T,
    last_seen: T,
}

impl<T: Copy + PartialEq> Watch<T> {
    pub fn new(loaded: T) -> Self {
        Self { loaded, last_seen: loaded }
    }

    /// Whether to load it now. A file that is being written is left until it has been the same twice.
    pub fn is_due(&mut self, seen: T, is_asked: bool) -> bool {
        let is_settled = std::mem::replace(&mut self.last_seen, seen) == seen;
        let is_due = is_asked || is_settled && seen != self.loaded;
        if is_due {
            self.loaded = seen;
        }
        is_due
    }
}
