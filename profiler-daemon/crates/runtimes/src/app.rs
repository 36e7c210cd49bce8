//! Which app an interpreter or a virtual machine runs. Other arguments may be secrets, so only the
//! name of a script, archive, module or class is ever kept.

const MAX_NAME_BYTES: usize = 128;

/// How one runtime's command line is read.
#[derive(Clone, Copy)]
pub struct Launcher {
    /// Options whose value is the next argument.
    pub options_with_value: &'static [&'static str],
    /// Whether this option means that code follows on the command line, and so no app.
    pub introduces_code: fn(&str) -> bool,
}

impl Launcher {
    /// `arguments` start with the program.
    pub fn find_app(self, arguments: &[String]) -> Option<String> {
        let mut words = arguments.iter().skip(1).map(String::as_str);
        while let Some(word) = words.next() {
            if self.options_with_value.contains(&word) {
                words.next();
            } else if word == "-" || (self.introduces_code)(word) {
                return None;
            } else if word != "exec" && !word.starts_with(['-', '@']) {
                let name = word.rsplit('/').next();
                return name.filter(|name| name.len() <= MAX_NAME_BYTES).map(Into::into);
            }
        }
        None
    }
}
