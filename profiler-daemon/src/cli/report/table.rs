//! Lays out a table within a width. Numbers are never cut.

use console::measure_text_width;
use model::printable;

/// Stands for the middle of a text that was cut.
pub const ELLIPSIS: char = '…';
const GAP: &str = "  ";
/// Rather than cut texts any further, a table loses columns. The last column holds the main name.
const NARROWEST_TEXT: usize = 15;
const NARROWEST_LAST: usize = 24;
/// Shorter headings, for when the table is too wide.
const ABBREVIATIONS: [(&str, &str); 2] =
    [("UNINTERRUPTIBLE", "UNINTERR"), ("WAITING_FOR_CPU", "RUNNABLE")];
/// The columns that are missed least, in the order in which they go. Then go the last numbers.
const EXPENDABLE: [&str; 7] = ["SAMPLES", "NS_PID", "UNIT", "MODULE", "TRUNCATED", "POD", "APP"];
/// A last column with this heading holds sentences, which are wrapped and never cut.
const SENTENCES: &str = "MEANING";

struct Column {
    /// The heading comes first.
    cells: Vec<String>,
    is_number: bool,
    width: usize,
}

impl Column {
    fn measure(&mut self) {
        self.width = self.cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
    }

    fn cell(&self, row: usize) -> String {
        let text = shorten(&self.cells[row], self.width);
        let padding = " ".repeat(self.width.saturating_sub(measure_text_width(&text)));
        if self.is_number { padding + &text } else { text + &padding }
    }
}

pub fn lines(rows: &[Vec<String>], numbers: usize, max_width: usize) -> Vec<String> {
    let column = |index: usize| {
        let cells = rows.iter().map(|row| printable(&row[index])).collect();
        Column { cells, is_number: index < numbers, width: 0 }
    };
    let mut columns = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(column));
    columns.retain(|column| column.cells[1..].iter().any(|cell| !cell.is_empty()));
    if columns.is_empty() {
        return vec![];
    }
    columns.iter_mut().for_each(Column::measure);
    if total(columns.iter().map(|it| it.width)) > max_width {
        if let [others @ .., last] = &columns[..]
            && last.cells[0] == SENTENCES
        {
            return with_wrapped(others, last, max_width);
        }
        fit(&mut columns, max_width);
    }
    let line = |row| Vec::from_iter(columns.iter().map(|it| it.cell(row))).join(GAP);
    (0..rows.len()).map(line).collect()
}

fn with_wrapped(columns: &[Column], sentences: &Column, max_width: usize) -> Vec<String> {
    let mut lines = vec![];
    for (row, sentence) in sentences.cells.iter().enumerate() {
        let mut line: String = columns.iter().map(|column| column.cell(row) + GAP).collect();
        let indent = measure_text_width(&line);
        for word in sentence.split(' ') {
            let used = measure_text_width(&line);
            if used > indent && used + measure_text_width(word) > max_width {
                lines.push(line.trim_end().into());
                line = " ".repeat(indent);
            }
            line = line + word + " ";
        }
        lines.push(line.trim_end().into());
    }
    lines
}

fn total(widths: impl Iterator<Item = usize>) -> usize {
    widths.map(|width| width + GAP.len()).sum::<usize>() - GAP.len()
}

fn fit(columns: &mut Vec<Column>, max_width: usize) {
    for column in columns.iter_mut() {
        if let Some((_, short)) = ABBREVIATIONS.iter().find(|it| it.0 == column.cells[0]) {
            column.cells[0] = (*short).into();
            column.measure();
        }
    }
    while total(narrowest(columns).into_iter()) > max_width {
        let with_heading = |heading: &&str| columns.iter().position(|it| it.cells[0] == *heading);
        let last_number = columns.iter().rposition(|it| it.is_number).filter(|&index| index > 0);
        let Some(index) = EXPENDABLE.iter().find_map(with_heading).or(last_number) else { break };
        columns.remove(index);
    }
    // What is left over goes to the last column first.
    let narrowest = narrowest(columns);
    let mut spare = max_width.saturating_sub(total(narrowest.iter().copied()));
    let mut excess = total(narrowest.iter().copied()).saturating_sub(max_width);
    for (column, narrowest) in columns.iter_mut().zip(narrowest).rev() {
        let more = spare.min(column.width - narrowest);
        let less = if column.is_number { 0 } else { excess.min(narrowest - 1) };
        column.width = narrowest + more - less;
        spare -= more;
        excess -= less;
    }
}

fn narrowest(columns: &[Column]) -> Vec<usize> {
    let width = |(index, column): (usize, &Column)| match column.is_number {
        true => column.width,
        false if index + 1 == columns.len() => column.width.min(NARROWEST_LAST),
        false => column.width.min(NARROWEST_TEXT),
    };
    columns.iter().enumerate().map(width).collect()
}

/// Cuts the middle, since a name starts with its namespace and ends with its method.
fn shorten(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        return text.into();
    }
    let take = |letters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        let fits = |letter: &char| {
            let left = room.checked_sub(measure_text_width(letter.encode_utf8(&mut [0; 4])));
            left.inspect(|&left| room = left).is_some()
        };
        letters.take_while(fits).collect()
    };
    let room = width - 1;
    // The method stands before its parameters, so where those are long it is they that go.
    let parameters = text.rfind('(').filter(|&index| index > 0 && text.ends_with(')'));
    let name = parameters.map(|index| &text[..=index]);
    if name.is_some_and(|name| measure_text_width(name) < room) {
        let start = take(&mut text.chars(), room - 1);
        return start.into_iter().chain([ELLIPSIS, ')']).collect();
    }
    let (text, room, tail) = match name.filter(|name| text.len() - name.len() > 2 && room > 8) {
        Some(name) => (name, room - 2, format!("{ELLIPSIS})")),
        None => (text, room, String::new()),
    };
    let start = take(&mut text.chars(), room / 3);
    let end = take(&mut text.chars().rev(), room - room / 3);
    start.into_iter().chain([ELLIPSIS]).chain(end.into_iter().rev()).chain(tail.chars()).collect()
}

#[test]
fn a_table_fits_any_width_and_keeps_its_numbers_and_methods() {
    let name = "shop::Cart<std::vector<shop::商品, std::allocator<int> > >::add(int, char const*)";
    let rows = [
        ["SELF", "SAMPLES", "WAITING_FOR_CPU", "EMPTY", "MODULE", "FUNCTION"],
        ["75.0%", "1500", "1.50 s", "", "libshop-checkout.so.1", name],
    ];
    let rows = rows.map(|row| row.map(String::from).to_vec());
    let row = |width| lines(&rows, 4, width).remove(1);
    assert_eq!(
        row(usize::MAX),
        format!("75.0%     1500           1.50 s  libshop-checkout.so.1  {name}")
    );
    for width in 10..140 {
        assert!(measure_text_width(&row(width)) <= width, "{width}: {}", row(width));
        assert!(row(width).starts_with("75.0%  "));
        assert!(width < 40 || row(width).contains("::add("), "{}", row(width));
    }
    assert!(row(60).contains("1.50 s") && !row(60).contains("1500"));
}

#[test]
fn sentences_are_wrapped() {
    let rows = [["COUNT", "COUNTER", "MEANING"], ["7", "ring_full", "the ring buffer was full"]];
    let lines = lines(&rows.map(|row| row.map(String::from).to_vec()), 1, 33);
    assert_eq!(lines[1..], ["    7  ring_full  the ring buffer", "                  was full"]);
}
