//! Demangles with the crates that blazesym uses, but into a bounded buffer: a crafted C++ name of
//! 200 bytes can expand to terabytes.

use std::fmt::{self, Write};

use crate::profile::Frame;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > Frame::MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

pub fn demangle(symbol: &str) -> String {
    let (name, suffix) =
        symbol.split_at(symbol.strip_suffix("@plt").map_or(symbol.len(), str::len));
    let mut out = Bounded(String::new());
    let outcome = if !name.starts_with("_Z") && !name.starts_with("_R") {
        Err(fmt::Error)
    } else if let Ok(rust) = rustc_demangle::try_demangle(name) {
        write!(out, "{rust:#}")
    } else {
        // Without the return type, which only templates have, names sort by what they are called.
        let options = cpp_demangle::DemangleOptions::new().no_return_type();
        let parsed = cpp_demangle::Symbol::new(name).map_err(|_| fmt::Error);
        parsed.and_then(|cpp| cpp.structured_demangle(&mut out, &options))
    };
    if outcome.is_ok() || out.0.len() > Frame::MAX_NAME_BYTES {
        out.0 + suffix
    } else {
        symbol.into()
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_their_source() {
        assert_eq!(demangle("_ZN4shop4CartplERKS0_"), "shop::Cart::operator+(shop::Cart const&)");
        assert_eq!(demangle("_Znwm@plt"), "operator new(unsigned long)@plt");
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("_RNvCs1234_4shop3add"), "shop::add");
        assert_eq!(demangle("i"), "i");
        assert_eq!(demangle("_Zebra"), "_Zebra");
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_cut() {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let pairs: String = digits.map(|it| format!("S_IS{it}_S{it}_E")).collect();
        let name = demangle(&format!("_Z1f1pIiiE{pairs}"));
        assert!(name.starts_with("f(p<int, int>, p<p<int, int>, p<int, int> >"), "{name}");
        assert!(name.len() < 5000);
    }
}
