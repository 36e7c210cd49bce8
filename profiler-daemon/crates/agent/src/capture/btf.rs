//! Finds the offsets of struct members in the kernel's BTF. aya parses BTF but keeps members private.

use anyhow::{Context, Result};
use binaries::arch;
use profiler_common::Offsets;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const STRUCT: u32 = 4;
const UNION: u32 = 5;

pub fn kernel_offsets() -> Result<Offsets> {
    let data = std::fs::read(PATH).with_context(|| format!("cannot read {PATH}"))?;
    let btf =
        Btf::parse(&data).with_context(|| format!("{PATH} is in a form that we cannot read"))?;
    let offset = |name: &str, path: &str| {
        btf.offset(name, path).with_context(|| format!("this kernel has no {name}.{path}"))
    };
    Ok(Offsets {
        task_state: offset("task_struct", "__state")?,
        task_pid: offset("task_struct", "pid")?,
        task_tgid: offset("task_struct", "tgid")?,
        task_runtime: offset("task_struct", "se.sum_exec_runtime")?,
        task_runtime_at_switch: offset("task_struct", "se.prev_sum_exec_runtime")?,
        task_group_leader: offset("task_struct", "group_leader")?,
        task_start_boottime: offset("task_struct", "start_boottime")?,
        task_self_exec_id: offset("task_struct", "self_exec_id")?,
        task_thread_pid: offset("task_struct", "thread_pid")?,
        task_comm: offset("task_struct", "comm")?,
        task_mm: offset("task_struct", "mm")?,
        task_nsproxy: offset("task_struct", "nsproxy")?,
        task_cgroups: offset("task_struct", "cgroups")?,
        task_thread_pointer: offset("task_struct", arch::THREAD_POINTER_MEMBER)?,
        mm_start_stack: offset("mm_struct", "start_stack")?,
        css_set_dfl_cgrp: offset("css_set", "dfl_cgrp")?,
        cgroup_kn: offset("cgroup", "kn")?,
        kernfs_node_id: offset("kernfs_node", "id")?,
        nsproxy_mnt_ns: offset("nsproxy", "mnt_ns")?,
        mnt_namespace_inum: offset("mnt_namespace", "ns.inum")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        pid_namespace_inum: offset("pid_namespace", "ns.inum")?,
    })
}

struct Btf<'a> {
    words: &'a [[u8; 4]],
    strings: &'a [u8],
    /// Where each type starts in `words`. Type ids count from 1.
    starts: Vec<u32>,
}

impl<'a> Btf<'a> {
    fn parse(data: &'a [u8]) -> Option<Self> {
        let field =
            |index: usize| Some(u32::from_ne_bytes(*data.as_chunks().0.get(index)?) as usize);
        let section = |at| data.get(field(1)? + field(at)?..)?.get(..field(at + 1)?);
        let mut btf =
            Self { words: section(2)?.as_chunks().0, strings: section(4)?, starts: vec![] };
        let mut at = 0;
        while at < btf.words.len() {
            btf.starts.push(at as u32);
            let (kind, count) = btf.kind_and_count(at)?;
            at += 3 + match kind {
                // Integers, variables and declaration tags.
                1 | 14 | 17 => 1,
                // Arrays.
                3 => 3,
                // Data sections and 64-bit enums have three words for each item, too.
                STRUCT | UNION | 15 | 19 => 3 * count,
                // Enums and function prototypes.
                6 | 13 => 2 * count,
                2 | 7..=12 | 16 | 18 => 0,
                // A newer kind has an unknown size, but what we need may have come before it.
                _ => break,
            };
        }
        Some(btf)
    }

    fn word(&self, at: usize) -> Option<u32> {
        self.words.get(at).copied().map(u32::from_ne_bytes)
    }

    fn kind_and_count(&self, at: usize) -> Option<(u32, usize)> {
        self.word(at + 1).map(|info| (info >> 24 & 0x1f, (info & 0xffff) as usize))
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let text = self.word(at).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    }

    /// `path` names a member, or a member of a member: `ns.inum`.
    fn offset(&self, name: &str, path: &str) -> Option<u32> {
        let index = self.starts.iter().map(|&at| at as usize).position(|at| {
            self.kind_and_count(at).is_some_and(|(kind, _)| kind == STRUCT)
                && self.is_named(at, name)
        })?;
        let step = |(offset, id), member| self.member(id, member).map(|(at, id)| (offset + at, id));
        path.split('.').try_fold((0, index as u32 + 1), step).map(|(offset, _)| offset)
    }

    /// The byte offset and the type of a member, looking inside nameless structs and unions.
    fn member(&self, id: u32, name: &str) -> Option<(u32, u32)> {
        let start = *self.starts.get(id.checked_sub(1)? as usize)? as usize;
        let (STRUCT | UNION, count) = self.kind_and_count(start)? else { return None };
        (1..=count).map(|index| start + 3 * index).find_map(|at| {
            // The top byte may hold the width of a bit field.
            let (member_type, offset) = (self.word(at + 1)?, (self.word(at + 2)? & 0xff_ffff) / 8);
            if self.is_named(at, "") {
                return self.member(member_type, name).map(|(inner, id)| (offset + inner, id));
            }
            self.is_named(at, name).then_some((offset, member_type))
        })
    }
}
