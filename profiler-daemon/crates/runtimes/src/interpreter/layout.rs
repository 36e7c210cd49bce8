//! One line of a `layouts.txt`, which `cargo xtask layout` writes.

use std::ops::Index;

pub struct Layout(Vec<(&'static str, u64)>);

impl Layout {
    pub fn all(table: &'static str) -> impl Iterator<Item = Self> {
        let member = |text: &'static str| {
            let (name, value) = text.split_once('=')?;
            Some((name, value.parse().ok()?))
        };
        table.lines().skip(1).map(move |line| Self(line.split(' ').filter_map(member).collect()))
    }

    pub fn find(table: &'static str, release: u64, variant: bool) -> Option<Self> {
        Self::all(table).find(|it| (it["release"], it["variant"]) == (release, variant.into()))
    }

    /// For a member that only some releases have.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|(member, _)| *member == name).map(|(_, value)| *value)
    }
}

impl Index<&str> for Layout {
    type Output = u64;

    fn index(&self, name: &str) -> &u64 {
        let found = self.0.iter().find(|(member, _)| *member == name);
        &found.unwrap_or_else(|| panic!("the layout lacks {name}")).1
    }
}
