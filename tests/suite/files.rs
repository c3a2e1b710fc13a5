//! Files as users bring them: each works as a clean one does, or the message names the way out.
