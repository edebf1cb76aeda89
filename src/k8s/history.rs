//! Reads the pages of history, for the server and for commands.

use futures::{StreamExt, TryStreamExt};
use kube::api::{ListParams, ObjectMeta};
use kube::core::Request;
use serde::Deserialize;

use super::{ApiClient, ApiError, parse};
use crate::api::history::{Page, PageInfo, Series, by_series, sort_pages};
use crate::api::meta::without_managed_fields;

const LIST_SIZE: u32 = 2000;
const PARALLEL_READS: usize = 16;

/// The series of every namespace, for [`list`].
pub fn all_namespaces() -> Series {
    Series::Namespace("".into())
}

/// Sorted by series and number. A missing CRD gives [`ApiError::NotFound`].
pub async fn list(client: &ApiClient, series: &Series) -> Result<Vec<PageInfo>, ApiError> {
    #[derive(Deserialize)]
    struct List {
        metadata: Position,
        items: Option<Vec<Item>>,
    }
    #[derive(Deserialize)]
    struct Position {
        r#continue: Option<String>,
    }
    #[derive(Deserialize)]
    struct Item {
        #[serde(deserialize_with = "without_managed_fields")]
        metadata: ObjectMeta,
    }
    let urls = Request::new(client.resource(&series.resource(), series.namespace()).path());
    let (mut params, mut pages) = (ListParams::default().limit(LIST_SIZE), Vec::new());
    loop {
        let list: List = parse(&client.send(urls.list_metadata(&params).map_err(kube::Error::BuildRequest)?).await?)?;
        pages.extend(list.items.iter().flatten().filter_map(|item| PageInfo::of(&item.metadata)));
        params.continue_token = list.metadata.r#continue.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            pages.retain(|page| series.namespace().is_empty() || page.series == *series);
            sort_pages(&mut pages);
            return Ok(pages);
        }
    }
}

/// In the same order. A page that has gone since it was listed is left out.
pub async fn read(client: &ApiClient, pages: Vec<PageInfo>) -> Result<Vec<Page>, ApiError> {
    let client = client.clone();
    let reads = futures::stream::iter(pages).map(move |page| read_one(client.clone(), page));
    let found: Vec<_> = reads.buffered(PARALLEL_READS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

async fn read_one(client: ApiClient, page: PageInfo) -> Result<Option<Page>, ApiError> {
    let json = client.resource(&page.series.resource(), page.series.namespace()).get_text(&page.name()).await?;
    Ok(json.as_deref().and_then(Page::parse))
}

/// The last page of each series.
pub async fn read_heads(client: &ApiClient, series: &Series) -> Result<Vec<Page>, ApiError> {
    let heads: Vec<_> = by_series(&list(client, series).await?).filter_map(|pages| pages.last().cloned()).collect();
    read(client, heads).await
}
