//! A quick test that spares a tree the walk through its lines when nobody in them can start.
//!
//! It may say yes in vain, but never no wrongly.

use super::order::{Class, Line};
use super::quota::{CellId, Quota, amount_in};
use super::spec::Victims;
use super::tree::{Member, Tree};
use crate::model::Amount;

/// What one queue could get, by waiting for nothing or by preemption.
struct Prospect<'a> {
    member: &'a Member,
    quota: &'a Quota,
    /// The lowest priority that holds quota in any queue that borrows.
    lowest_borrower: Option<i32>,
    preempts_to_borrow: bool,
}

fn lowest_priority(member: &Member) -> Option<i32> {
    member.holders.first_key_value().map(|(seniority, _)| seniority.priority)
}

impl Tree {
    pub(super) fn is_worth_trying(&self, fair_sharing: bool) -> bool {
        let reclaims = self.alert.iter().any(|index| self.members[*index].spec.preemption.in_cohort != Victims::Nobody);
        let borrowers = self.members.iter().take_while(|_| reclaims).filter(|member| self.quota.borrows(member.node));
        let lowest_borrower = borrowers.filter_map(lowest_priority).min();
        self.alert.iter().any(|&index| {
            let (member, line) = (&self.members[index], &self.lines[index]);
            let prospect = Prospect {
                member,
                quota: &self.quota,
                lowest_borrower,
                preempts_to_borrow: member.spec.preemption.evicts_to_borrow(fair_sharing),
            };
            if member.spec.strict {
                line.head(&member.scores).is_some_and(|head| prospect.is_open_to(&head.class))
            } else {
                prospect.is_open_to_any_in(line) && line.to_try().any(|(_, class)| prospect.is_open_to(class))
            }
        })
    }
}

impl Prospect<'_> {
    /// Costs the same however long the line is.
    fn is_open_to_any_in(&self, line: &Line) -> bool {
        line.highest_priority().is_some_and(|priority| {
            line.common_needs().all(|(group, resource, amount)| {
                self.member.cells[group].iter().any(|cells| self.might_get(cells[resource], amount, priority))
            })
        })
    }

    fn is_open_to(&self, class: &Class) -> bool {
        class.ask.parts.iter().all(|part| {
            part.allowed_flavors().any(|flavor| {
                let mut usage = part.usage(self.member, flavor, class.ask.min_counts());
                usage.all(|(cell, amount)| self.might_get(cell, amount, class.priority))
            })
        })
    }

    fn might_get(&self, cell: CellId, amount: Amount, priority: i32) -> bool {
        let (policy, quota) = (&self.member.spec.preemption, self.quota);
        let available = quota.available(cell);
        if amount <= available {
            return true;
        }
        let own =
            self.member.holders.values().take_while(|it| policy.in_queue.reaches(priority, it.seniority.priority));
        let rest = amount.less(own.map(|holder| amount_in(&holder.usage, cell)).sum());
        let reclaims = self.lowest_borrower.is_some_and(|lowest| policy.in_cohort.reaches(priority, lowest))
            && (self.preempts_to_borrow
                || rest <= quota.unused(cell, false)
                || quota.is_covered_below_root(cell, amount));
        (rest <= available || reclaims) && quota.is_conceivable(cell, amount, self.preempts_to_borrow)
    }
}
