//! The steps of the plan that the model keeps with the `plan` tool.

use serde::{Deserialize, Serialize};

/// One step of the model's plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanStep {
    /// What is to be done, in the model's words.
    pub text: String,
    /// How far it is.
    pub status: StepStatus,
}

/// How far a step of the plan is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    /// It has not begun.
    Todo,
    /// The model is working on it.
    Doing,
    /// It is finished.
    Done,
}

impl StepStatus {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Todo => "todo",
            Self::Doing => "doing",
            Self::Done => "done",
        }
    }
}
