//! Demangles with the crates that blazesym uses, but into a bounded buffer: a crafted C++ name of
//! 200 bytes can expand to terabytes.

use std::fmt::{self, Write};

use model::Frame;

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
        cpp(name, &mut out)
    };
    if outcome.is_ok() || out.0.len() > Frame::MAX_NAME_BYTES {
        out.0 + suffix
    } else {
        symbol.into()
    }
}

fn cpp(name: &str, out: &mut Bounded) -> fmt::Result {
    // cpp_demangle takes only ASCII, so each other letter travels as ASCII of the same length.
    let letters = std::collections::BTreeSet::from_iter(name.chars().filter(|c| !c.is_ascii()));
    let marks = ('a'..='z').chain('A'..='Z').chain('0'..='9');
    let disguise = |(letter, mark): (char, char)| {
        (letter.to_string(), format!("${mark}__")[..letter.len_utf8()].to_owned())
    };
    let disguises: Vec<_> = letters.into_iter().zip(marks).map(disguise).collect();
    let ascii = disguises
        .iter()
        .fold(name.to_owned(), |name, (letter, disguise)| name.replace(letter, disguise));
    // Without the return type, which only templates have, names sort by what they are called.
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let outcome = cpp_demangle::Symbol::new(ascii)
        .map_err(|_| fmt::Error)?
        .structured_demangle(out, &options);
    disguises.iter().for_each(|(letter, disguise)| out.0 = out.0.replace(disguise, letter));
    outcome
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
        assert_eq!(demangle("_ZN5café6合計ES_"), "café::合計(café)");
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
