//! Who may change something through the web port: nobody, until the settings say how one proves it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use creel_model::settings::keys::daemon::{ADMIN_TOKEN_FILE, ADMIN_USERS};
use creel_net::Identity;
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::Daemon;

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;

/// The reply to a change, in Celeborn's form.
pub fn handled(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "success": status.is_success(), "message": message }))).into_response()
}

pub async fn require_one(
    State(daemon): State<Arc<Daemon>>,
    request: Request,
    next: Next,
) -> Response {
    // Only a login makes this kind of identity. Any other name is a claim.
    if let Some(Identity::User(name)) = request.extensions().get() {
        return match daemon.admin_users.contains(name) {
            true => next.run(request).await,
            false => {
                handled(StatusCode::FORBIDDEN, &format!("{name} is not in {}", ADMIN_USERS.key()))
            }
        };
    }
    let key = ADMIN_TOKEN_FILE.key();
    let Some(file) = daemon.admin_token_file.clone() else {
        return handled(StatusCode::FORBIDDEN, &format!("writes are off until {key} is set"));
    };
    let token = match tokio::task::spawn_blocking(move || read_token(&file)).await {
        Ok(Ok(token)) => token,
        Ok(Err(error)) => {
            return handled(StatusCode::FORBIDDEN, &format!("writes are off: {key}: {error}"));
        }
        Err(_) => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    };
    let header = request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
    let given =
        header.and_then(|it| it.split_once(' ')).filter(|it| it.0.eq_ignore_ascii_case("Bearer"));
    if given.is_some_and(|(_, given)| given.trim().as_bytes().ct_eq(token.as_bytes()).into()) {
        return next.run(request).await;
    }
    let refusal =
        handled(StatusCode::UNAUTHORIZED, "it needs the header `Authorization: Bearer TOKEN`");
    ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

/// For each request anew, so that the token can be changed without a restart.
pub fn read_token(file: &Path) -> io::Result<String> {
    if fs::metadata(file)?.permissions().mode() & 0o007 != 0 {
        return Err(io::Error::other("other accounts may use the file; `chmod o=` mends that"));
    }
    let text = io::read_to_string(File::open(file)?.take(2 * *TOKEN_LENGTHS.end() as u64))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if !TOKEN_LENGTHS.contains(&token.len()) {
        let (least, most) = TOKEN_LENGTHS.into_inner();
        return Err(io::Error::other(format!("a token has {least} to {most} characters")));
    }
    Ok(token.to_owned())
}
