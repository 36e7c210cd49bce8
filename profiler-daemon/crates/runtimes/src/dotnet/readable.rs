//! Undoes what the C# compiler and the runtime do to names, for the places where people read them.

/// A name with more nested types or brackets than this stays as it is.
const MAX_DEPTH: usize = 16;

/// `None` if there is nothing to undo, as in the names of other runtimes.
pub fn name(full: &str) -> Option<String> {
    let is_generated = full.contains("+<") || full.contains(">b__") || full.contains(">g__");
    let is_generic = ["System.__Canon", "`", "!0", "!1", "!2"].iter().any(|it| full.contains(it));
    if !is_generated && !is_generic && !full.contains(".<Main>$(") {
        return None;
    }
    let (method, parameters) = full.split_at(full.find('(').unwrap_or(full.len()));
    let readable = path(method, 0) + &generics(parameters, 0);
    (readable != full).then_some(readable)
}

/// For the name of a type or a method.
fn path(full: &str, depth: usize) -> String {
    let parts = split_outside_brackets(full, &['.', '+']);
    let mut path: Vec<String> = vec![];
    let mut is_state_machine = false;
    for (separator, part) in parts {
        // Lambdas are kept in classes of the compiler's own, and a state machine has one method.
        let is_hidden = part.starts_with("<>c") || is_state_machine && part == "MoveNext";
        let source = source_name(part, 0);
        is_state_machine = source.as_ref().is_some_and(|(_, suffix)| suffix.starts_with('d'));
        match source {
            _ if is_hidden => {}
            Some((name, _)) => path.push(format!(".{name}")),
            None => path.push(format!("{separator}{}", generics(part, depth))),
        }
    }
    path.concat()
}

/// Each part with the separator before it.
fn split_outside_brackets<'a>(text: &'a str, separators: &[char]) -> Vec<(&'a str, &'a str)> {
    let mut parts = vec![];
    let (mut depth, mut separator, mut start) = (0_usize, "", 0);
    for (at, letter) in text.char_indices() {
        match letter {
            '<' | '[' => depth += 1,
            '>' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 && separators.contains(&letter) => {
                parts.push((separator, &text[start..at]));
                (separator, start) = (&text[at..=at], at + 1);
            }
            _ => {}
        }
    }
    parts.push((separator, &text[start..]));
    parts
}

/// For `<Owner>suffix`: what the source calls it, and the suffix, whose first letter says what it is.
fn source_name(part: &str, depth: usize) -> Option<(String, &str)> {
    let plain = part.split(['`', '[']).next()?;
    let (owner, suffix) =
        plain.strip_prefix('<').filter(|_| depth < MAX_DEPTH)?.rsplit_once('>')?;
    // The owner may be generated too. Where it implements an interface, its dots are dashes.
    let owner = source_name(owner, depth + 1).map_or(owner.replace('-', "."), |(name, _)| name);
    let name = match suffix.split_once("__").unwrap_or((suffix, "")) {
        _ if owner.is_empty() => return None,
        ("d" | "$", _) => owner,
        ("b", numbers) => format!("{owner}.lambda#{}", numbers.rsplit('_').next()?),
        ("g", local) => format!("{owner}.{}", local.split('|').next()?),
        _ => return None,
    };
    Some((name, suffix))
}

/// From ``List`1[System.__Canon]`` to `List<T>`, and from `!!0&` to `ref T`.
fn generics(text: &str, depth: usize) -> String {
    let mut out = String::new();
    let mut rest = text;
    while let Some(letter) = rest.chars().next() {
        let (after, digits) = past_digits(&rest[letter.len_utf8()..]);
        rest = if let Some(after) = rest.strip_prefix("System.__Canon") {
            out.push('T');
            after
        } else if letter == '`' && !digits.is_empty() || rest.starts_with("!!") {
            after
        } else if letter == '!'
            && let Ok(index) = digits.parse::<u16>()
        {
            out += &if index == 0 { "T".into() } else { format!("T{}", u32::from(index) + 1) };
            after
        } else if letter == '['
            && depth < MAX_DEPTH
            && let Some(end) = end_of_arguments(rest)
        {
            let arguments = split_outside_brackets(&rest[1..end], &[',']).into_iter();
            let arguments =
                arguments.map(|(_, it)| path(&it.replace("System.__Canon", "T"), depth + 1));
            out += &format!("<{}>", Vec::from_iter(arguments).join(","));
            &rest[end + 1..]
        } else if letter == '&' {
            let start = split_outside_brackets(&out, &[',', '(']).last().map_or(0, |it| it.1.len());
            out.insert_str(out.len() - start, "ref ");
            &rest[1..]
        } else {
            out.push(letter);
            &rest[letter.len_utf8()..]
        };
    }
    out
}

/// What follows the digits that `text` starts with, and those digits.
fn past_digits(text: &str) -> (&str, &str) {
    let after = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    (after, &text[..text.len() - after.len()])
}

/// Where the `]` is that closes a list of types. The brackets of an array hold none.
fn end_of_arguments(text: &str) -> Option<usize> {
    let mut depth = 0;
    let closes = |letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        depth == 0
    };
    text.find(closes).filter(|_| text[1..].starts_with(|it: char| it.is_alphabetic() || it == '!'))
}

#[test]
fn names_read_as_in_the_source() {
    for (full, readable) in [
        ("Checkout+<ComputeAsync>d__3.MoveNext()", "Checkout.ComputeAsync()"),
        ("A.B+<Run>d__3`1[System.__Canon].MoveNext() B.cs:7", "A.B.Run() B.cs:7"),
        ("A.B+<A-I-Run>d__3.MoveNext()", "A.B.A.I.Run()"),
        ("A+<Run>d__3.SetStateMachine(B)", "A.Run.SetStateMachine(B)"),
        ("A+<>c.<Main>b__0_1(int32)", "A.Main.lambda#1(int32)"),
        ("A+<>c__DisplayClass0_0.<.ctor>b__2()", "A..ctor.lambda#2()"),
        ("A.<Main>g__Sum|0_0(int32[])", "A.Main.Sum(int32[])"),
        ("Program.<Main>$(System.String[])", "Program.Main(System.String[])"),
        ("Program+<>c+<<<Main>$>b__0_3>d.MoveNext()", "Program.Main.lambda#3()"),
        ("Program+<<<Main>$>g__Pay|0_4>d.MoveNext()", "Program.Main.Pay()"),
        ("A.Box`1[A.B+<Run>d__3].MoveNext()", "A.Box<A.B.Run>.MoveNext()"),
        ("A.List`1[System.__Canon]..ctor(!0[])", "A.List<T>..ctor(T[])"),
        ("A.Start(int32,!!0&,A.Map`2<!1,int32>&)", "A.Start(int32,ref T,ref A.Map<T2,int32>)"),
        ("A.Map`2+Entry[System.Int32,A.B`1[A.C]][]", "A.Map+Entry<System.Int32,A.B<A.C>>[]"),
    ] {
        assert_eq!(name(full).as_deref(), Some(readable));
    }
    for other in ["Shop.Cart.Add(int32&)", "Outer.<locals>.f", "<main>", "Array#[]", "[stub] a"] {
        assert_eq!(name(other), None);
    }
}
