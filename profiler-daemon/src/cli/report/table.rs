//! Lays out a table within a width. Numbers are never cut.

use console::measure_text_width;
use model::printable;

/// Stands for the middle of a text that was cut.
pub const ELLIPSIS: char = '…';
const GAP: &str = "  ";
/// Rather than cut texts any further, a table loses columns. The last column holds the main name.
const NARROWEST_TEXT: usize = 10;
const NARROWEST_LAST: usize = 24;
/// Shorter headings, for when the table is too wide.
const ABBREVIATIONS: [(&str, &str); 2] =
    [("UNINTERRUPTIBLE", "UNINTERR"), ("WAITING_FOR_CPU", "RUNNABLE")];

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
        fit(&mut columns, max_width);
    }
    let line = |row| Vec::from_iter(columns.iter().map(|it| it.cell(row))).join(GAP);
    (0..rows.len()).map(line).collect()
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
    while columns.len() > 2 && total(narrowest(columns).into_iter()) > max_width {
        // A count of samples repeats a share, so it is missed least.
        let samples = columns.iter().position(|it| it.cells[0] == "SAMPLES");
        let last_number = columns.iter().rposition(|it| it.is_number).filter(|&index| index > 1);
        columns.remove(samples.or(last_number).unwrap_or(columns.len() - 2));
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
