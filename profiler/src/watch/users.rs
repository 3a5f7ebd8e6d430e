//! Users' names. On a cluster they come from a directory server, which may not answer.

use std::collections::HashMap;
use std::time::Duration;

use nix::unistd::User;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Users(HashMap<u32, String>);

impl Users {
    /// Or else the number.
    pub async fn name(&mut self, uid: u32) -> String {
        if let Some(known) = self.0.get(&uid) {
            return known.clone();
        }
        let name = match timeout(PATIENCE, spawn_blocking(move || User::from_uid(uid.into()))).await
        {
            Ok(Ok(Ok(Some(user)))) => user.name,
            _ => uid.to_string(),
        };
        self.0.entry(uid).or_insert(name).clone()
    }
}
