//! Why a kubelet would reject a pod.

use std::fmt;

use super::Outlook;

#[derive(Clone, Debug, PartialEq)]
pub enum KubeletReason {}

impl KubeletReason {
    pub fn code(&self) -> &'static str {
        match *self {}
    }

    pub fn outlook(&self) -> Outlook {
        match *self {}
    }
}

impl fmt::Display for KubeletReason {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
