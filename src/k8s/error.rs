//! Why a request to the API server failed, as a type, so that no caller has to read a message.

use std::time::Duration;

use kube::core::Status;

use crate::api::lease::NOT_THE_HOLDER;

/// A variant that holds a [`Status`] displays the API server's message.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    NotFound(Box<Status>),
    /// A precondition failed, or the object to create exists.
    #[error("{}", .0.message)]
    Conflict(Box<Status>),
    #[error("{}", .0.message)]
    Forbidden(Box<Status>),
    /// The request is malformed or too large, or fails validation.
    #[error("{}", .0.message)]
    Invalid(Box<Status>),
    /// A patch named a UID, and the name now belongs to another object.
    #[error("{}", .0.message)]
    UidMismatch(Box<Status>),
    #[error("{}", .0.message)]
    TooManyRequests(Box<Status>),
    /// The fencing policy denied a write. Worth a retry, as the API server may hear of a new leader a moment late.
    #[error("{}", .0.message)]
    NotLeader(Box<Status>),
    /// Any other status of 400 or more.
    #[error("{}", .0.message)]
    OtherStatus(Box<Status>),
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    /// The request was not sent, or the connection failed.
    #[error(transparent)]
    Transport(#[from] kube::Error),
    #[error("cannot read the stored object: {0}")]
    Decode(serde_json::Error),
    /// A failure that the caller found itself, and that is neither outdated nor rejected.
    #[error("{0}")]
    Other(String),
}

impl ApiError {
    /// A conflict that the caller found itself.
    pub fn outdated(message: &str) -> Self {
        Status::failure(message, "Conflict").with_code(409).into()
    }

    /// An invalid change that the caller found itself.
    pub fn rejected(message: &str) -> Self {
        Self::Invalid(Status::failure(message, "Invalid").with_code(422).boxed())
    }

    /// The object is not as the caller believed. That is routine, and a fresh read settles it.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::Conflict(_))
    }

    /// The request has certainly had no effect, and not because it was outdated.
    pub fn is_rejected(&self) -> bool {
        matches!(self, Self::Forbidden(_) | Self::Invalid(_) | Self::UidMismatch(_))
    }

    /// How long the API server asks its client to wait.
    pub fn retry_after(&self) -> Duration {
        let details = self.status().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds).into())
    }

    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::NotFound(status)
            | Self::Conflict(status)
            | Self::Forbidden(status)
            | Self::Invalid(status)
            | Self::UidMismatch(status)
            | Self::TooManyRequests(status)
            | Self::NotLeader(status)
            | Self::OtherStatus(status) => Some(status),
            Self::Timeout(_) | Self::Transport(_) | Self::Decode(_) | Self::Other(_) => None,
        }
    }
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        let variant = match status.code {
            404 => Self::NotFound,
            409 => Self::Conflict,
            // The message is all that an admission policy can tell its denials apart by.
            _ if status.message.ends_with(NOT_THE_HOLDER) => Self::NotLeader,
            403 => Self::Forbidden,
            422 if causes.any(|cause| cause.field == "metadata.uid") => Self::UidMismatch,
            400 | 413 | 422 => Self::Invalid,
            429 => Self::TooManyRequests,
            _ => Self::OtherStatus,
        };
        variant(status.boxed())
    }
}
