//! Uploads a finished application's logs.
