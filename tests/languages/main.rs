//! The API as programs in other languages meet it.
