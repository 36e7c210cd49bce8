//! Puts interpreted frames among native ones. All lists start at the leaf.

use std::sync::Arc;

use model::{Frame, FrameKind, Reason};

use super::language::Role;

/// A frame of the merged stack.
pub enum Piece {
    /// By its place among the native frames.
    Native(usize),
    Interpreted(Arc<Frame>),
}

/// The frames that one call of the interpreter's loop runs.
#[derive(Default)]
pub struct Segment {
    pub frames: Vec<Arc<Frame>>,
    /// An address in the native frame of that call, or zero.
    pub anchor: u64,
}

pub struct Sides<'a> {
    pub roles: &'a [Role],
    /// The stack pointer of each native frame.
    pub stack_pointers: &'a [u64],
    /// Whether the native frames reach the start of the thread. If not, the last is `[truncated]`.
    pub is_whole: bool,
    pub segments: Vec<Segment>,
    /// Why older interpreted frames are missing, if they are.
    pub cut_by: Option<Reason>,
}

impl Sides<'_> {
    /// For each segment, the native frame whose place it takes.
    fn places(&self) -> Vec<Option<usize>> {
        let loops =
            Vec::from_iter((0..self.roles.len()).filter(|&it| self.roles[it] == Role::Loop));
        let by_anchor = |segment: &Segment| {
            self.stack_pointers
                .windows(2)
                .position(|pair| (pair[0]..pair[1]).contains(&segment.anchor))
        };
        if self.segments.iter().any(|segment| segment.anchor != 0) {
            let mut last = None;
            // A last segment that was cut short has no anchor.
            let next_loop = |last| loops.iter().copied().find(|&index| Some(index) > last);
            let place = |it: &Segment| {
                let found = if it.anchor == 0 { next_loop(last) } else { by_anchor(it) };
                last = found.filter(|_| found >= last).or(last);
                found.filter(|_| found == last)
            };
            return self.segments.iter().map(place).collect();
        }
        // Either side can be one ahead at the leaf, while a call begins or ends.
        let is_complete = self.is_whole && self.cut_by.is_none();
        let (spare_loops, spare_segments) =
            match loops.len() as isize - self.segments.len() as isize {
                1 if is_complete => (1, 0),
                -1 if is_complete => (0, 1),
                _ => (0, 0),
            };
        let place =
            |index: usize| loops.get(index.saturating_sub(spare_segments) + spare_loops).copied();
        (0..self.segments.len()).map(place).collect()
    }

    /// `None` if no segment has a place, which leaves the native frames as they are.
    pub fn merge(self) -> Option<Vec<Piece>> {
        let places = self.places();
        let last_place = places.iter().flatten().copied().max();
        if last_place.is_none() && (self.is_whole || self.segments.is_empty()) {
            return None;
        }
        // Segments that have no place go with the next that has, or else after all that do.
        let end = match last_place {
            Some(last) if self.is_whole => last,
            _ => self.roles.len() - 1,
        };
        let mut pieces = vec![];
        let mut segments = self.segments.into_iter();
        let mut taken = 0;
        for (index, &role) in self.roles.iter().enumerate() {
            let placed_here = places.iter().rposition(|&place| place == Some(index));
            let until =
                if index == end { places.len() } else { placed_here.map_or(0, |it| it + 1) };
            for segment in segments.by_ref().take(until.saturating_sub(taken)) {
                pieces.extend(segment.frames.into_iter().map(Piece::Interpreted));
            }
            taken = taken.max(until);
            if let Some(why) = self.cut_by.filter(|_| taken == places.len()) {
                pieces.push(Piece::Interpreted(Frame::truncated(why).into()));
                break;
            }
            match role {
                _ if placed_here.is_some() => {}
                Role::Loop if taken == places.len() => pieces.push(Piece::Interpreted(unread())),
                Role::Loop | Role::Dispatch => {}
                Role::Other => pieces.push(Piece::Native(index)),
            }
        }
        Some(pieces)
    }
}

/// In place of a loop whose frames were not noted.
pub fn unread() -> Arc<Frame> {
    Frame::unknown(FrameKind::Managed, Reason::InterpreterUnread).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `L` is the loop, `d` dispatches and `T` is the cut. Frame N has the stack from 16 N on.
    fn merged(native: &str, segments: &[(&str, u64)], cut_by: Option<Reason>) -> String {
        let role = |letter| match letter {
            'L' => Role::Loop,
            'd' => Role::Dispatch,
            _ => Role::Other,
        };
        let frame = |name: char| Frame::new(FrameKind::Managed, &name.to_string(), "", None).into();
        let sides = Sides {
            roles: &Vec::from_iter(native.chars().map(role)),
            stack_pointers: &Vec::from_iter((0..native.len() as u64).map(|index| 16 * index)),
            is_whole: !native.ends_with('T'),
            segments: segments
                .iter()
                .map(|&(names, anchor)| Segment {
                    frames: names.chars().map(frame).collect(),
                    anchor,
                })
                .collect(),
            cut_by,
        };
        let spell = |piece| match piece {
            Piece::Native(index) => native[index..=index].to_owned(),
            Piece::Interpreted(frame) => frame.name.to_string(),
        };
        sides.merge().map_or(native.into(), |pieces| pieces.into_iter().map(spell).collect())
    }

    #[test]
    fn segments_take_the_places_of_their_loops() {
        let two = [("12", 0), ("34", 0)];
        assert_eq!(merged("aLdbLc", &two, None), "a12b34c");
        // The innermost loop has yet to begin its frame, or to be called for it.
        assert_eq!(merged("LaLbLc", &two, None), "a12b34c");
        assert_eq!(merged("aLc", &two, None), "a1234c");
        assert_eq!(merged("abc", &two, None), "abc");
    }

    #[test]
    fn an_anchor_finds_a_loop_that_has_no_name() {
        assert_eq!(merged("axbLc", &[("12", 20), ("34", 50)], None), "a12b34c");
        assert_eq!(merged("LaLc", &[("34", 40)], None), "a34c");
    }

    #[test]
    fn a_cut_on_either_side_shows() {
        assert_eq!(merged("aLbT", &[("12", 0), ("34", 0)], None), "a12b34T");
        assert_eq!(merged("aT", &[("12", 900)], None), "a12T");
        assert_eq!(merged("aLbLc", &[("12", 0)], Some(Reason::InterpreterDepth)), "a12[truncated]");
        assert_eq!(merged("LaLbLc", &[("12", 0)], None), "12a[unknown]b[unknown]c");
    }
}
