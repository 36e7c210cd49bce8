//! The host's users and groups.
//!
//! A static binary cannot load the plugins that know of accounts in LDAP and the like. So we ask the
//! host's own programs, and read the files in `/etc` where those are missing, as in a container.

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

const MAX_NAME_BYTES: usize = 256;

pub struct User {
    pub name: String,
    pub id: u32,
    pub group: u32,
    /// Includes `group`.
    pub all_groups: Vec<u32>,
    pub home: String,
}

/// Parses the value of an option that names a user or a group.
pub fn name_or_id(input: &str) -> Result<String> {
    // sudo writes an id as #1000.
    let name = input.trim().trim_start_matches('#');
    ensure!(!name.is_empty(), "it is empty");
    ensure!(name.len() <= MAX_NAME_BYTES, "a name has at most {MAX_NAME_BYTES} bytes");
    ensure!(!name.contains(':'), "expected one name or id, with no colon");
    Ok(name.into())
}

pub fn user(name_or_id: &str) -> Result<User> {
    let parse = |entry: String| {
        let [name, _, id, group, _, home, ..] = Vec::from_iter(entry.split(':'))[..] else {
            return None;
        };
        let (id, group) = (parse_id(id)?, parse_id(group)?);
        let all_groups = groups_of(name, group);
        Some(User { name: name.into(), id, group, all_groups, home: home.into() })
    };
    entry("passwd", name_or_id).and_then(parse).with_context(|| {
        format!("there is no user {name_or_id} on this host: `getent passwd` lists them")
    })
}

/// An id needs no name, since a container seldom has the names of its host.
pub fn group_id(name_or_id: &str) -> Result<u32> {
    let by_name = || parse_id(entry("group", name_or_id)?.split(':').nth(2)?);
    parse_id(name_or_id).or_else(by_name).with_context(|| {
        format!(
            "there is no group {name_or_id} on this host: make it with `groupadd`, or give an id"
        )
    })
}

/// The id of the user who ran sudo, unless that was root.
pub fn sudo_caller() -> Option<u32> {
    parse_id(&std::env::var("SUDO_UID").ok()?).filter(|&id| id != 0)
}

/// To the kernel, the largest number means "leave the id as it is".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

/// A line of `passwd` or `group`. Both have the name in their first field, and the id in the third.
fn entry(database: &str, name_or_id: &str) -> Option<String> {
    let field = if parse_id(name_or_id).is_some() { 2 } else { 0 };
    let is_wanted = |line: &&str| line.split(':').nth(field) == Some(name_or_id);
    let from_file = || {
        let file = fs::read_to_string(format!("/etc/{database}")).ok()?;
        file.lines().find(is_wanted).map(Into::into)
    };
    // `getent` takes the id of a user modulo 2^32, and would answer a huge one with root.
    if field == 0 && name_or_id.trim_start_matches(['+', '-']).bytes().all(|it| it.is_ascii_digit())
    {
        return None;
    }
    output_of("/usr/bin/getent", &["--", database, name_or_id]).or_else(from_file)
}

fn groups_of(user: &str, own_group: u32) -> Vec<u32> {
    let mut groups = match output_of("/usr/bin/id", &["-G", "--", user]) {
        Some(ids) => ids.split_whitespace().filter_map(parse_id).collect(),
        None => memberships(&fs::read_to_string("/etc/group").unwrap_or_default(), user),
    };
    if !groups.contains(&own_group) {
        groups.push(own_group);
    }
    groups
}

fn memberships(group_file: &str, user: &str) -> Vec<u32> {
    let id_if_member = |line: &str| {
        let [_, _, id, members] = Vec::from_iter(line.split(':'))[..] else { return None };
        parse_id(id).filter(|_| members.split(',').any(|member| member == user))
    };
    group_file.lines().filter_map(id_if_member).collect()
}

/// `None` if the program is missing or fails.
fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[test]
fn the_group_file_gives_the_groups_of_exactly_one_name() {
    let file = "root:x:0:\nadm:x:4:syslog,ann\nstaff:x:50:anna\nbroken\nvideo:x:44:ann\n";
    assert_eq!(memberships(file, "ann"), [4, 44]);
}
