//! Says why a gang does not fit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::constraints::LevelConstraint;
use super::pack::CapacityTree;
use super::{TasRequest, TasSnapshot};
use crate::api::pod::is_extended_resource;
use crate::model::reason::{DeviceShortage, Exclusion, ResourceNeed, Shortfall};
use crate::model::{Amount, Name};

/// `None` if the pod sets fit.
pub(super) fn explain(snapshot: &TasSnapshot, requests: &[TasRequest]) -> Option<Shortfall> {
    let (request @ TasRequest { topology, constraints, .. }, draft) = snapshot.try_assignment(requests).err()?;
    let draft = draft.as_deref().unwrap_or(snapshot);
    let mut counts = draft.explained_fit_counts(request);
    draft.explain_rules(request, &mut counts);
    let resolved = constraints.resolve(topology).unwrap_or_default();
    let mut divided: Vec<_> = counts.iter().map(|count| *count.as_ref().unwrap_or(&0)).collect();
    draft.divide_shared_devices(snapshot.growth_scope(request), request, &resolved, &mut divided);
    for (count, _) in counts.iter_mut().zip(&divided).filter(|(count, pods)| count.is_ok() && **pods == 0) {
        *count = Err(Exclusion::Devices(DeviceShortage::TakenElsewhere.into()));
    }
    let mut excluded = BTreeMap::new();
    for cause in counts.iter().filter_map(|count| count.clone().err()) {
        *excluded.entry(cause).or_default() += 1;
    }
    let mut excluded: Vec<_> = excluded.into_iter().collect();
    excluded.sort_by_key(|(_, nodes)| Reverse(*nodes));

    let wanted = request.requirements.facts.shape.total.iter().filter(|(_, amount)| !amount.is_zero());
    let mut needs: Vec<_> =
        wanted.map(|(name, amount)| ResourceNeed { resource: name.clone(), amount, origin: None }).collect();
    let short =
        excluded.iter().find_map(|(cause, _)| if let Exclusion::Short(name) = cause { Some(name) } else { None });
    needs.sort_by_key(|need| (Some(&need.resource) != short, !is_extended_resource(&need.resource)));
    let claimed =
        request.requirements.devices.iter().flat_map(|devices| devices.counts()).map(|(class, count)| ResourceNeed {
            resource: format!("of DeviceClass {class}").into(),
            amount: Amount::from_units(count),
            origin: None,
        });
    let first = usize::from(short.is_some()).min(needs.len());
    needs.splice(first..first, claimed);

    let tree = snapshot.domain_tree(request);
    let (best, pods) = CapacityTree::new(&tree, &resolved, &divided).best(snapshot.growth_scope(request));
    let names: Vec<_> = tree.values(best).map(Name::as_str).collect();
    Some(Shortfall {
        flavor: topology.flavor.clone(),
        node_labels: topology.labels.iter().map(|(key, value)| format!("{key}={value}")).collect(),
        topology: topology.topology.clone(),
        pod_set: (requests.len() > 1).then(|| request.name.clone()),
        pods: request.count,
        kept: snapshot.kept_places(request).pods(),
        requests: needs,
        with_leader: constraints.group.is_some()
            && requests.iter().filter(|other| other.constraints.group == constraints.group).count() > 1,
        within: if let LevelConstraint::Required(level) = &constraints.level { Some(level.clone()) } else { None },
        slices: constraints.slices.clone(),
        spread: constraints.spread.clone(),
        rules: snapshot.joint_rules(request),
        never: snapshot.is_emptied(),
        nodes: tree.flavor_nodes,
        unlabelled: tree.unlabelled.iter().map(|(label, nodes)| (label.clone(), *nodes)).collect(),
        best: (names.join("/"), pods),
        excluded,
    })
}
