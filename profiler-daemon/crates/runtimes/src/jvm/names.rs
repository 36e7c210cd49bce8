//! Spells methods as `shop.Cart.add(int, java.lang.String)`, from memory and from a perf map alike.

use model::{Frame, FrameKind};

pub const MODULE: &str = "java";

/// From `long shop.Cart.add(int)`.
pub fn from_perf_map(name: &str) -> Frame {
    let method = name.split_once(' ').filter(|(result, method)| {
        !result.contains('(') && method.ends_with(')') && method.contains('.')
    });
    let method = method.map_or(name, |(_, method)| method);
    Frame::new(FrameKind::Managed, &without_addresses(method), MODULE, None)
}

/// From `shop/Cart`, `add` and `(ILjava/lang/String;)J`. `None` if the last is no descriptor.
pub fn from_descriptor(class: &str, name: &str, descriptor: &str) -> Option<String> {
    let (mut rest, _) = descriptor.strip_prefix('(')?.split_once(')')?;
    let mut parameters = vec![];
    while !rest.is_empty() {
        let element = rest.trim_start_matches('[');
        let dimensions = rest.len() - element.len();
        let (letter, after) = element.split_at_checked(1)?;
        let kind;
        (kind, rest) = match letter {
            "L" => after.split_once(';')?,
            _ => (primitive(letter)?, after),
        };
        parameters.push(kind.to_owned() + &"[]".repeat(dimensions));
    }
    let spelled = format!("{class}.{name}({})", parameters.join(", "));
    Some(without_addresses(&spelled.replace('/', ".")))
}

fn primitive(letter: &str) -> Option<&'static str> {
    Some(match letter {
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        _ => return None,
    })
}

/// The name of a hidden class, such as a lambda's, ends in an address that differs in each process.
fn without_addresses(name: &str) -> String {
    let mut parts = name.split("0x");
    let mut out = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        if part.len() - rest.len() >= 8 && out.ends_with(['/', '.', '+']) {
            out.pop();
            out += rest;
        } else {
            out = out + "0x" + part;
        }
    }
    out
}

#[test]
fn a_hidden_class_has_the_same_name_in_every_process() {
    let name = "void Shop$$Lambda$1/0x0000000800c00a00.run(Shop.0x12)";
    assert_eq!(&*from_perf_map(name).name, "Shop$$Lambda$1.run(Shop.0x12)");
    for class in ["Shop$$Lambda+0x0000000800c00a00", "Shop$$Lambda+0x800000042"] {
        assert_eq!(from_descriptor(class, "run", "()V").unwrap(), "Shop$$Lambda.run()");
    }
}

#[test]
fn a_descriptor_reads_as_the_perf_map_spells_it() {
    let spelled = from_descriptor("shop/Cart", "add", "(I[[JLjava/lang/String;[Lé;)V");
    assert_eq!(spelled.unwrap(), "shop.Cart.add(int, long[][], java.lang.String, é[])");
    for garbage in ["", "I", "(L)V", "([)V", "(é)V", "(Q)V"] {
        assert_eq!(from_descriptor("a", "b", garbage), None, "{garbage}");
    }
}
