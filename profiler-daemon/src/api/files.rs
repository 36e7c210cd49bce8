//! Ranks the functions of two files with the code that answers `ListFunctions`.

use std::sync::Arc;

use anyhow::Result;
use history::{import::FilePair, query::Compared};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use super::{proto::ListFunctionsResponse, reply::Reply, views};

pub async fn rank_files(pair: Arc<FilePair>, limit: u32) -> Result<ListFunctionsResponse> {
    let (reply, parts) = Reply::channel();
    let ranking = tokio::task::spawn_blocking(move || {
        let compared = Compared { profile: &pair.new, base: Some(&pair.base) };
        views::functions(compared, views::limit(limit), &reply)
    });
    let whole = join_functions(parts).await;
    ranking.await?.and(whole)
}

/// Puts the messages of one result together.
pub async fn join_functions(
    mut parts: impl Stream<Item = Result<ListFunctionsResponse, Status>> + Unpin,
) -> Result<ListFunctionsResponse> {
    let mut whole = parts.try_next().await?.unwrap_or_default();
    while let Some(part) = parts.try_next().await? {
        whole.functions.extend(part.functions);
        whole.types.extend(part.types);
        whole.threads.extend(part.threads);
        whole.waiters.extend(part.waiters);
        whole.idle.extend(part.idle);
    }
    Ok(whole)
}
