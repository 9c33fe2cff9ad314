//! The page at `/ui`, in headless Chromium.
