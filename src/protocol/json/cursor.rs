//! The grammar of JSON (RFC 8259).
//!
//! Nearly all that the gateway reads is content that it only carries. `serde_json` would pass over that twice, eight
//! bytes at a time, and over a call's parameters once more if it did not know their type beforehand.

use super::text::content_length;

/// The text is not JSON from this byte on.
pub(super) struct Malformed(pub usize);

type Result<T> = std::result::Result<T, Malformed>;

#[derive(Clone)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    at: usize,
    /// How many arrays and objects are open, and the most that have been.
    pub depth: usize,
    pub deepest: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0, deepest: 0 }
    }

    /// The next byte that is no white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        match self.text.as_bytes().get(self.at) {
            Some(..=b' ') => self.after_white_space(),
            byte => byte.copied(),
        }
    }

    #[inline(never)]
    fn after_white_space(&mut self) -> Option<u8> {
        self.at += self.rest().iter().take_while(|byte| matches!(byte, b' ' | b'\n' | b'\r' | b'\t')).count();
        self.rest().first().copied()
    }

    pub fn end(&mut self) -> Result<()> {
        self.peek().map_or(Ok(()), |_| Err(Malformed(self.at)))
    }

    /// What has been passed since `earlier`, which stood at a value.
    pub fn since(&self, earlier: &Self) -> &'a str {
        self.text.get(earlier.at..self.at).unwrap_or_default()
    }

    /// Goes into the array or object that `closer` closes, if that is what comes next.
    #[inline]
    pub fn opens(&mut self, closer: u8) -> bool {
        let opens = self.takes(if closer == b'}' { b'{' } else { b'[' });
        self.depth += usize::from(opens);
        self.deepest = self.deepest.max(self.depth);
        opens
    }

    /// Goes to the next item or member, or else out of what is open.
    #[inline]
    pub fn has_next(&mut self, closer: u8, is_first: bool) -> Result<bool> {
        if self.takes(closer) {
            self.depth -= 1;
            return Ok(false);
        }
        if is_first || self.takes(b',') { Ok(true) } else { Err(Malformed(self.at)) }
    }

    /// A member's name, as [`Self::string`] gives it, with the colon after it.
    #[inline(always)]
    pub fn name(&mut self) -> Result<(&'a str, bool)> {
        let name = self.string()?;
        if self.takes(b':') { Ok(name) } else { Err(Malformed(self.at)) }
    }

    /// What stands between its quotes, and whether that has escapes.
    /// It may hold half a surrogate pair, as JavaScript's strings do.
    #[inline(always)]
    pub fn string(&mut self) -> Result<(&'a str, bool)> {
        if !self.takes(b'"') {
            return Err(Malformed(self.at));
        }
        let (start, (length, has_escapes)) = (self.at, content_length(self.rest()));
        self.at += length;
        if !self.takes_one_of(b"\"") {
            return Err(Malformed(self.at));
        }
        Ok((self.text.get(start..start + length).unwrap_or_default(), has_escapes))
    }

    /// Any value, however deep it nests.
    pub fn value(&mut self) -> Result<&'a str> {
        self.peek();
        let (start, mut closers) = (self.clone(), Vec::new());
        loop {
            let mut is_first = false;
            match self.peek() {
                Some(b'"') => _ = self.string()?,
                Some(opener @ (b'{' | b'[')) => {
                    let closer = if opener == b'{' { b'}' } else { b']' };
                    is_first = self.opens(closer);
                    closers.push(closer);
                }
                _ => self.word()?,
            }
            while let Some(closer) = closers.last()
                && !self.has_next(*closer, std::mem::take(&mut is_first))?
            {
                closers.pop();
            }
            match closers.last() {
                None => return Ok(self.since(&start)),
                Some(b'}') => _ = self.name()?,
                Some(_) => {}
            }
        }
    }

    /// A literal or a number.
    fn word(&mut self) -> Result<()> {
        if let Some(word) = ["true", "false", "null"].iter().find(|word| self.rest().starts_with(word.as_bytes())) {
            self.at += word.len();
            return Ok(());
        }
        self.takes_one_of(b"-");
        if !self.takes_one_of(b"0") {
            self.digits()?;
        }
        if self.takes_one_of(b".") {
            self.digits()?;
        }
        if self.takes_one_of(b"eE") {
            self.takes_one_of(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(Malformed(self.at)) } else { Ok(()) }
    }

    #[inline]
    fn takes(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn takes_one_of<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let is_next = self.rest().first().is_some_and(|next| bytes.iter().any(|byte| byte == next));
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }
}
