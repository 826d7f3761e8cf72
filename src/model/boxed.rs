//! Boxing a large future.

use std::pin::Pin;

/// `Box::pin` would make it on the stack and copy all of it, though only its arguments are set yet.
#[inline(always)]
pub(crate) fn boxed<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
