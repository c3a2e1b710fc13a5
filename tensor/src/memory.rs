//! Refusing a size before it is allocated.
//!
//! A failed allocation aborts the process. Linux also grants more memory than it has, and kills the
//! process that then touches it. So a size that comes from data is first compared with what is free.

use std::fs::read_to_string;
use std::path::Path;

use crate::{Error, Result};

/// Asking the system takes longer than allocating this much, so less is not checked.
const UNCHECKED_BYTES: usize = 16 << 20;

/// Refuses to allocate more than is free.
pub fn check(bytes: usize) -> Result<()> {
    Budget::default().spend(bytes)
}

/// An empty vector with room for `count` items.
pub fn reserved<T>(count: usize) -> Result<Vec<T>> {
    let (bytes, mut items) = (count.saturating_mul(size_of::<T>()), Vec::new());
    check(bytes)?;
    items.try_reserve_exact(count).map_err(|_| refused(bytes))?;
    Ok(items)
}

/// `count` copies of a value that owns no memory.
pub fn filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut items = reserved(count)?;
    items.resize(count, value);
    Ok(items)
}

/// Asks for huge pages under a large buffer that is about to be written. Touching it in small pages takes
/// longer than most ops do.
pub fn prefer_huge_pages<T>(buffer: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    if size_of_val(buffer) >= HUGE_PAGE {
        let start =
            buffer.as_mut_ptr().map_addr(|address| address.next_multiple_of(rustix::param::page_size()));
        let length = buffer.as_ptr_range().end.addr() - start.addr();
        // SAFETY: the advice changes no byte. Where it is refused, the pages stay small.
        #[allow(unsafe_code)]
        let _ = unsafe { rustix::mm::madvise(start.cast(), length, rustix::mm::Advice::LinuxHugepage) };
    }
}

pub(crate) fn refused(bytes: usize) -> Error {
    Error::Invalid(format!(
        "out of memory: it needs {} MiB, which the system refuses",
        bytes.div_ceil(1 << 20)
    ))
}

/// What an allocation of this length takes, with the allocator's header and rounding.
pub fn heap_size(length: usize) -> usize {
    if length == 0 { 0 } else { (length + 24).max(32) }
}

/// The memory for one result that is allocated piece by piece.
#[derive(Default)]
pub struct Budget {
    spent: usize,
    /// Set once the result is large enough to ask the system.
    limit: Option<usize>,
}

impl Budget {
    /// Counts bytes that are about to be allocated.
    #[inline]
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let before = self.spent;
        self.spent = before.saturating_add(bytes);
        if self.spent <= UNCHECKED_BYTES {
            return Ok(());
        }
        // An eighth is left for the rest of the process.
        let limit = *self.limit.get_or_insert_with(|| before + free().unwrap_or(usize::MAX) / 8 * 7);
        if self.spent > limit {
            let (needed, free) = (self.spent.div_ceil(1 << 20), limit >> 20);
            return Err(Error::Invalid(format!(
                "out of memory: it needs {needed} MiB, and {free} MiB are free"
            )));
        }
        Ok(())
    }

    /// Makes room for more items in a vector, which grows by doubling.
    #[inline]
    pub fn grow<T>(&mut self, items: &mut Vec<T>, more: usize) -> Result<()> {
        let needed = items.len().saturating_add(more);
        if needed <= items.capacity() {
            return Ok(());
        }
        let capacity = needed.max(2 * items.capacity()).max(8);
        let bytes = (capacity - items.capacity()).saturating_mul(size_of::<T>());
        self.spend(bytes)?;
        items.try_reserve_exact(capacity - items.len()).map_err(|_| refused(bytes))
    }
}

/// How many more bytes this process can use, if the system says.
pub fn free() -> Option<usize> {
    free_under(Path::new("/"))
}

/// The least of what the machine, each enclosing cgroup and the process's own limits leave.
fn free_under(root: &Path) -> Option<usize> {
    let read = |path: &str| read_to_string(root.join(path)).unwrap_or_default();
    let (machine, status, limits) =
        (read("proc/meminfo"), read("proc/self/status"), read("proc/self/limits"));
    let swap = number_after(&machine, "SwapFree:").unwrap_or(0);
    let machine = number_after(&machine, "MemAvailable:").map(|kib| (kib + swap) << 10);
    let process = [("Max address space", "VmSize:"), ("Max data size", "VmData:")].map(|(limit, used)| {
        Some(number_after(&limits, limit)?.saturating_sub(number_after(&status, used)? << 10))
    });
    let cgroups = read("proc/self/cgroup");
    let cgroups = cgroups.lines().map(|line| free_in_cgroup(&root.join("sys/fs/cgroup"), line));
    process.into_iter().chain([machine]).chain(cgroups).flatten().min()
}

/// Takes a line of `/proc/self/cgroup`. Cached files do not count as used, since they can be dropped.
fn free_in_cgroup(mount: &Path, line: &str) -> Option<usize> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let (limit, used) = match controllers {
        "" => ("memory.max", "anon "),
        "memory" => ("memory.limit_in_bytes", "total_rss "),
        _ => return None,
    };
    let left = |group: &Path| {
        let read = |file| read_to_string(mount.join(controllers).join(group).join(file)).ok();
        let used = read("memory.stat").and_then(|stat| number_after(&stat, used)).unwrap_or(0);
        Some(number_after(&read(limit)?, "")?.saturating_sub(used))
    };
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(left).min()
}

/// The number after `key` on the first line that starts with it. `max` and `unlimited` give none.
fn number_after(text: &str, key: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: (&str, &str) =
        ("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 800 kB\nSwapFree: 200 kB\n");

    fn free_with(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        free_under(root.path())
    }

    #[test]
    fn the_tightest_limit_counts() {
        assert_eq!(free_with(&[]), None);
        assert_eq!(free_with(&[MACHINE]), Some(1000 << 10));
        let limits =
            "Max data size  unlimited  unlimited  bytes\nMax address space  20480  unlimited  bytes\n";
        let status = "VmSize:\t  12 kB\nVmData:\t  4 kB\n";
        assert_eq!(
            free_with(&[MACHINE, ("proc/self/limits", limits), ("proc/self/status", status)]),
            Some(8192)
        );
    }

    #[test]
    fn an_enclosing_cgroup_of_either_version_counts() {
        let second = [
            MACHINE,
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\n"),
        ];
        assert_eq!(free_with(&second), Some(4000));
        // A container sees its own group at the root of the mount.
        let first = [
            MACHINE,
            ("proc/self/cgroup", "3:cpu:/other\n2:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 5\ntotal_rss 500\n"),
        ];
        assert_eq!(free_with(&first), Some(2500));
    }

    #[test]
    fn a_result_is_refused_once_its_pieces_pass_the_limit() {
        let mut budget = Budget { spent: 0, limit: Some(100 << 20) };
        budget.spend(60 << 20).unwrap();
        let error = budget.spend(60 << 20).unwrap_err().to_string();
        assert_eq!(error, "out of memory: it needs 120 MiB, and 100 MiB are free");
    }

    #[test]
    fn more_than_any_machine_has_is_refused() {
        assert!(filled(0_u64, 1 << 50).unwrap_err().to_string().starts_with("out of memory"));
    }
}
