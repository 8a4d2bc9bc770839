//! Turns YARN's request to start a container into the containers' own.

use std::time::Duration;

use creel_containers::{
    Authorization, ContainerRequest, LocalResource, ResourceKind, ResourceUrl, RetryPolicy,
    Visibility,
};
use creel_wire::hadoop::{Credentials, JavaException};
use creel_wire::yarn::tokens::{ContainerTokenIdentifier, ContainerType, ExecutionType};
use creel_wire::yarn::{self, LaunchContext, LinkedResource, ResourceType, RetryContext, RetryOn};

/// The user and the size come from the signed grant, never from the caller.
pub(super) fn container_request(
    grant: ContainerTokenIdentifier,
    context: LaunchContext,
) -> Result<ContainerRequest, JavaException> {
    check_guaranteed(&grant)?;
    let credentials = context.credentials.unwrap_or_default();
    Credentials::decode(&credentials)
        .map_err(|error| JavaException::yarn(format!("the credentials are unreadable: {error}")))?;
    Ok(ContainerRequest {
        id: grant.container.into(),
        user: grant.user.clone(),
        resource: grant.resource.into(),
        priority: grant.priority.value,
        is_application_master: grant.container_type() == ContainerType::ApplicationMaster,
        commands: context.commands,
        environment: context
            .environment
            .into_iter()
            .map(|entry| (entry.key, entry.value))
            .collect(),
        resources: context.resources.into_iter().map(local_resource).collect::<Result<_, _>>()?,
        credentials,
        service_data: context
            .service_data
            .into_iter()
            .map(|entry| (entry.key, entry.value))
            .collect(),
        retry: context.retry.and_then(retry_policy),
        authorization: Authorization::new(grant, context.acls).into(),
    })
}

fn retry_policy(retry: RetryContext) -> Option<RetryPolicy> {
    let millis = |ms: i64| u64::try_from(ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
    Some(RetryPolicy {
        max_retries: (retry.max_retries != -1).then(|| retry.max_retries.try_into().unwrap_or(0)),
        interval: millis(retry.interval_ms.into()).unwrap_or_default(),
        window: millis(retry.window_ms),
        exit_codes: match retry.policy() {
            RetryOn::Never => return None,
            RetryOn::AllErrors => None,
            RetryOn::ListedExitCodes => Some(retry.exit_codes),
        },
    })
}

pub(super) fn check_guaranteed(grant: &ContainerTokenIdentifier) -> Result<(), JavaException> {
    match grant.execution_type() {
        ExecutionType::Guaranteed => Ok(()),
        ExecutionType::Opportunistic => {
            Err(JavaException::yarn("creel does not run opportunistic containers"))
        }
    }
}

fn local_resource(linked: LinkedResource) -> Result<(String, LocalResource), JavaException> {
    let LinkedResource { link, resource } = linked;
    let lacks = |what| JavaException::yarn(format!("the local resource {link:?} has no {what}"));
    let kind = match resource.kind.and_then(|kind| kind.try_into().ok()) {
        Some(ResourceType::File) => ResourceKind::File,
        Some(ResourceType::Archive) => ResourceKind::Archive,
        Some(ResourceType::Pattern) => ResourceKind::Pattern(resource.pattern),
        None => return Err(lacks("type")),
    };
    let visibility = match resource.visibility.and_then(|visibility| visibility.try_into().ok()) {
        Some(yarn::Visibility::Public) => Visibility::Public,
        Some(yarn::Visibility::Private) => Visibility::Private,
        Some(yarn::Visibility::Application) => Visibility::Application,
        None => return Err(lacks("visibility")),
    };
    let url = resource.url.ok_or_else(|| lacks("URL"))?;
    let authority = match url.host {
        Some(host) if url.port > 0 => format!("{host}:{}", url.port),
        host => host.unwrap_or_default(),
    };
    let scheme = url.scheme.unwrap_or_default().to_lowercase();
    let authority = match url.user_info.filter(|_| scheme != "hdfs") {
        Some(user) => format!("{user}@{authority}"),
        None => authority,
    };
    let url = ResourceUrl { scheme, authority, path: url.path };
    Ok((link, LocalResource { url, timestamp_ms: resource.timestamp_ms, kind, visibility }))
}
