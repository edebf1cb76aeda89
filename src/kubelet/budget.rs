//! A bound on the work of one prediction.

/// About 20 ms. The kubelet itself needs minutes for any pod that comes near it.
const STEPS: u64 = 1 << 21;

/// What is left of the bound. One step is roughly one look at a set of NUMA nodes.
pub(super) struct StepBudget(u64);

#[derive(Debug)]
pub(super) struct BudgetExhausted;

impl StepBudget {
    pub fn full() -> Self {
        Self(STEPS)
    }

    pub fn spend(&mut self, steps: u64) -> Result<(), BudgetExhausted> {
        self.0 = self.0.checked_sub(steps).ok_or(BudgetExhausted)?;
        Ok(())
    }
}
