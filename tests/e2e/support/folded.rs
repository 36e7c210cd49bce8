/// Stacks with their weights.
pub struct Folded(pub Vec<(String, f64)>);

impl Folded {
    pub fn parse(text: &str, separator: char) -> Self {
        let lines = text
            .lines()
            .filter(|line| !line.starts_with("# "))
            .map(|line| line.rsplit_once(separator).unwrap());
        Self(lines.map(|(stack, weight)| (stack.to_owned(), weight.parse().unwrap())).collect())
    }

    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(stack, _)| keep(stack)).cloned().collect())
    }

    /// Each stack is matched with a `;` at its end, so that a pattern can ask for whole frames.
    pub fn with(&self, pattern: &str) -> Self {
        let pattern = wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern);
        self.only(|stack| pattern.matches(&format!("{stack};")))
    }

    pub fn share(&self, pattern: &str) -> f64 {
        self.with(pattern).total() / self.total()
    }

    #[track_caller]
    pub fn assert_share(&self, pattern: &str, least: f64) -> &Self {
        assert!(
            self.share(pattern) >= least,
            "{pattern} has {:.3}, not {least}, of\n{self}",
            self.share(pattern)
        );
        self
    }

    #[track_caller]
    pub fn assert_none(&self, pattern: &str) -> &Self {
        assert!(
            self.total() > 0.0 && self.with(pattern).0.is_empty(),
            "{pattern} is in\n{}",
            self.with(pattern)
        );
        self
    }

    #[track_caller]
    pub fn assert_whole(&self, least: f64) -> &Self {
        let cut = self.with("*;[truncated];*");
        assert!(
            cut.total() / self.total() <= 1.0 - least,
            "of {}, these are cut:\n{cut}",
            self.total()
        );
        self
    }

    pub fn unnamed(&self) -> Self {
        self.only(|stack| stack.contains("[unknown]") || stack.contains("+0x"))
    }

    #[track_caller]
    pub fn assert_named(&self, least: f64) -> &Self {
        assert!(
            self.unnamed().total() / self.total() <= 1.0 - least,
            "of {}, these lack names:\n{}",
            self.total(),
            self.unnamed()
        );
        self
    }
}

impl std::fmt::Display for Folded {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut heaviest = self.0.clone();
        heaviest.sort_by(|a, b| b.1.total_cmp(&a.1));
        heaviest.iter().take(10).try_for_each(|(stack, weight)| {
            let ending =
                stack.ceil_char_boundary(stack.len().saturating_sub(300).max(150).min(stack.len()));
            let gap = if ending > 150 { " ... " } else { "" };
            writeln!(out, "{weight:6} {stack:.150}{gap}{}", &stack[ending..])
        })
    }
}
