//! Holds a value against a schema's rules, and keeps the few misfits that are most worth telling.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::Schema;
use super::explain::address;
use super::rule::{NodeId, Properties, Rule, Type, compare, compare_numbers, is_multiple, matches};

const MOST_MISFITS: usize = 5;
/// How many schemas may be open at once. A value nests at most 128 deep, so more means a circle of references.
const DEEPEST: usize = 512;
/// A result is remembered once it took this many steps, so that alternatives never repeat each other's work.
const WORTH_REMEMBERING: u64 = 32;

#[derive(Clone, Copy)]
pub(super) struct Misfit<'a> {
    pub value: &'a Value,
    pub problem: Problem<'a>,
    /// How deep `value` lies.
    level: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Problem<'a> {
    Breaks(&'a Rule),
    Lacks(&'a str),
    /// It has a property of this name, and these are the known ones.
    Has(&'a str, Option<&'a Properties>),
    FitsSeveral,
}

type Misfits<'a> = Vec<Misfit<'a>>;

pub(super) struct Checker<'a> {
    schema: &'a Schema,
    remembered: HashMap<(NodeId, usize), Misfits<'a>>,
    steps: u64,
    depth: usize,
    /// The result is void, since [`DEEPEST`] was reached.
    pub gave_up: bool,
}

impl<'a> Checker<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, remembered: HashMap::new(), steps: 0, depth: 0, gave_up: false }
    }

    pub fn check(&mut self, node: NodeId, value: &'a Value, level: usize) -> Misfits<'a> {
        self.gave_up |= self.depth >= DEEPEST;
        if self.gave_up {
            return Vec::new();
        }
        let (key, began) = ((node, address(value)), self.steps);
        self.steps += 1;
        if let Some(misfits) = self.remembered.get(&key) {
            return misfits.clone();
        }
        self.depth += 1;
        let mut misfits = Vec::new();
        for rule in &self.schema.nodes[node] {
            misfits.extend(self.apply(node, rule, value, level));
        }
        misfits.truncate(MOST_MISFITS);
        self.depth -= 1;
        if self.steps - began >= WORTH_REMEMBERING {
            self.remembered.insert(key, misfits.clone());
        }
        misfits
    }

    fn fits(&mut self, node: NodeId, value: &'a Value, level: usize) -> bool {
        self.check(node, value, level).is_empty()
    }

    fn apply(&mut self, node: NodeId, rule: &'a Rule, value: &'a Value, level: usize) -> Misfits<'a> {
        match (rule, value) {
            (Rule::AllOf(schemas), _) => self.check_each(&mut schemas.iter().map(|schema| (*schema, value)), level),
            (Rule::AnyOf(schemas) | Rule::OneOf(schemas), _) => self.alternatives(rule, schemas, value, level),
            (Rule::Properties(properties), Value::Object(_)) => self.properties(properties, value, level),
            (Rule::Items(schemas), Value::Array(items)) => {
                let mut pairs = items.iter().enumerate().filter_map(|(at, item)| Some((schemas.schema_of(at)?, item)));
                self.check_each(&mut pairs, level + 1)
            }
            _ => self.apply_rare(node, rule, value, level),
        }
    }

    /// Apart from [`apply`](Self::apply), so that the usual recursion needs little stack.
    #[inline(never)]
    fn apply_rare(&mut self, node: NodeId, rule: &'a Rule, value: &'a Value, level: usize) -> Misfits<'a> {
        let misfit = |problem| Misfit { value, problem, level };
        let holds = match (rule, value) {
            (Rule::Required { given, names }, Value::Object(fields)) => {
                let applies = given.as_ref().is_none_or(|given| fields.contains_key(given));
                let missing = names.iter().filter(|name| applies && !fields.contains_key(*name));
                return missing.take(MOST_MISFITS).map(|name| misfit(Problem::Lacks(name))).collect();
            }
            (Rule::PropertyNames(schema), Value::Object(fields)) => {
                let refused = fields.keys().filter(|name| !self.allows_name(*schema, name));
                return refused.take(MOST_MISFITS).map(|name| misfit(Problem::Has(name, None))).collect();
            }
            (Rule::DependentSchema { given, schema }, Value::Object(fields)) if fields.contains_key(given) => {
                return self.check(*schema, value, level);
            }
            (Rule::If { condition, then, otherwise }, _) => {
                let chosen = if self.fits(*condition, value, level) { then } else { otherwise };
                return chosen.map_or(Vec::new(), |schema| self.check(schema, value, level));
            }
            (Rule::Unevaluated { of, schema }, _) if of.includes(value) => {
                let left = self.unevaluated(node, value, level);
                return self.check_each(&mut left.into_iter().map(|part| (*schema, part)), level + 1);
            }
            (Rule::Not(schema), _) => !self.fits(*schema, value, level),
            (Rule::Contains { schema, least, most }, Value::Array(items)) => {
                (*least..=*most).contains(&items.iter().filter(|item| self.fits(*schema, item, level + 1)).count())
            }
            _ => {
                // The work on a long value is worth remembering too.
                self.steps += value.as_str().map(str::len).or(value.as_array().map(Vec::len)).unwrap_or(0) as u64 / 64;
                holds_by_itself(rule, value)
            }
        };
        if holds { Vec::new() } else { vec![misfit(Problem::Breaks(rule))] }
    }

    fn check_each(&mut self, pairs: &mut dyn Iterator<Item = (NodeId, &'a Value)>, level: usize) -> Misfits<'a> {
        let mut misfits = Vec::new();
        while misfits.len() < MOST_MISFITS
            && let Some((schema, value)) = pairs.next()
        {
            misfits.extend(self.check(schema, value, level));
        }
        misfits
    }

    fn properties(&mut self, properties: &'a Properties, object: &'a Value, level: usize) -> Misfits<'a> {
        let mut misfits = Vec::new();
        for (name, field) in object.as_object().into_iter().flatten() {
            for schema in properties.schemas_of(name) {
                if matches!(self.schema.nodes[schema][..], [Rule::Never]) {
                    misfits.push(Misfit { value: object, problem: Problem::Has(name, Some(properties)), level });
                } else {
                    misfits.extend(self.check(schema, field, level + 1));
                }
            }
            // Every field is looked at, since a later one may be the tag that tells alternatives apart.
            if misfits.len() > MOST_MISFITS {
                misfits.sort_by_key(|misfit| misfit.level);
                misfits.truncate(MOST_MISFITS);
            }
        }
        misfits
    }

    /// If none fits, the misfits are those of the alternative that the value was most likely meant as.
    fn alternatives(&mut self, rule: &'a Rule, schemas: &[NodeId], value: &'a Value, level: usize) -> Misfits<'a> {
        let (mut fitting, mut failures) = (0, Vec::new());
        for schema in schemas {
            let misfits = self.check(*schema, value, level);
            if !misfits.is_empty() {
                failures.push(misfits);
            } else if matches!(rule, Rule::AnyOf(_)) {
                return Vec::new();
            } else {
                fitting += 1;
            }
        }
        match fitting {
            0 => likeliest(Misfit { value, problem: Problem::Breaks(rule), level }, failures),
            1 => Vec::new(),
            _ => vec![Misfit { value, problem: Problem::FitsSeveral, level }],
        }
    }

    fn allows_name(&mut self, schema: NodeId, name: &str) -> bool {
        let name = Value::from(name);
        let mut checker = Checker { depth: self.depth, gave_up: self.gave_up, ..Checker::new(self.schema) };
        let fits = checker.fits(schema, &name, 0);
        self.gave_up = checker.gave_up;
        self.steps += checker.steps;
        fits
    }

    /// The items or fields of `value` that no rule of `node` covers, nor one of a schema that applies along with it.
    fn unevaluated(&mut self, node: NodeId, value: &'a Value, level: usize) -> Vec<&'a Value> {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        let fields = || value.as_object().into_iter().flat_map(Map::iter);
        let (mut covered, mut seen, mut open) = (HashSet::new(), HashSet::from([node]), vec![node]);
        while let Some(current) = open.pop() {
            for rule in &self.schema.nodes[current] {
                match rule {
                    Rule::Unevaluated { of, .. } if current != node && of.includes(value) => return Vec::new(),
                    Rule::Items(schemas) => {
                        let count = if schemas.rest.is_some() { items.len() } else { schemas.first.len() };
                        covered.extend(items.iter().take(count).map(address));
                    }
                    Rule::Contains { schema, .. } => {
                        covered.extend(items.iter().filter(|item| self.fits(*schema, item, level + 1)).map(address));
                    }
                    Rule::Properties(properties) => {
                        let known = fields().filter(|(name, _)| !properties.schemas_of(name).is_empty());
                        covered.extend(known.map(|(_, field)| address(field)));
                    }
                    _ => open.extend(self.applying(rule, value, level).into_iter().filter(|next| seen.insert(*next))),
                }
            }
        }
        let parts = items.iter().chain(fields().map(|(_, field)| field));
        parts.filter(|part| !covered.contains(&address(part))).collect()
    }

    /// The schemas that this rule applies to the same value.
    fn applying(&mut self, rule: &Rule, value: &'a Value, level: usize) -> Vec<NodeId> {
        match rule {
            Rule::AllOf(schemas) => schemas.clone(),
            Rule::AnyOf(schemas) | Rule::OneOf(schemas) => {
                schemas.iter().copied().filter(|schema| self.fits(*schema, value, level)).collect()
            }
            Rule::DependentSchema { given, schema } if value.get(given).is_some() => vec![*schema],
            Rule::If { condition, then, .. } if self.fits(*condition, value, level) => {
                then.iter().copied().chain([*condition]).collect()
            }
            Rule::If { otherwise, .. } => Vec::from_iter(*otherwise),
            _ => Vec::new(),
        }
    }
}

/// For the rules that involve no other schema.
fn holds_by_itself(rule: &Rule, value: &Value) -> bool {
    match (rule, value) {
        (Rule::Never, _) => false,
        (Rule::Type(types), _) => types.iter().any(|each| each.includes(value)),
        (Rule::Enum { sorted, .. }, _) => sorted.binary_search_by(|option| compare(option, value)).is_ok(),
        (Rule::Bound { limit, beyond, exclusive }, Value::Number(number)) => {
            let side = compare_numbers(number, limit);
            side != *beyond && !(*exclusive && side.is_eq())
        }
        (Rule::MultipleOf(factor), Value::Number(number)) => is_multiple(number, factor),
        (Rule::Length { of: Type::String, limit, beyond }, Value::String(text)) => {
            text.chars().count().cmp(limit) != *beyond
        }
        (Rule::Length { of: Type::Array, limit, beyond }, Value::Array(items)) => items.len().cmp(limit) != *beyond,
        (Rule::Length { of: Type::Object, limit, beyond }, Value::Object(fields)) => fields.len().cmp(limit) != *beyond,
        (Rule::Pattern(pattern) | Rule::Format(_, pattern), Value::String(text)) => matches(pattern, text),
        (Rule::UniqueItems, Value::Array(items)) => {
            let mut sorted: Vec<&Value> = items.iter().collect();
            sorted.sort_by(|a, b| compare(a, b));
            sorted.windows(2).all(|pair| compare(pair[0], pair[1]).is_ne())
        }
        _ => true,
    }
}

/// The misfits of the alternative that is nearest to fitting. If the value is plainly none of them, that is said,
/// with the first misfit of each.
fn likeliest<'a>(none: Misfit<'a>, failures: Vec<Misfits<'a>>) -> Misfits<'a> {
    let rules_out = |misfit: &&Misfit<'a>| match misfit.problem {
        Problem::Breaks(Rule::Type(_) | Rule::Enum { .. }) if misfit.level == none.level => true,
        Problem::Breaks(Rule::Enum { written, .. }) => written.len() == 1 && misfit.level == none.level + 1,
        _ => false,
    };
    let possible = failures.iter().filter(|misfits| !misfits.iter().any(|misfit| rules_out(&misfit)));
    let shallowest = |misfits: &Misfits<'a>| misfits.iter().map(|misfit| misfit.level).min();
    match possible.min_by_key(|misfits| (std::cmp::Reverse(shallowest(misfits)), misfits.len())) {
        Some(misfits) => misfits.clone(),
        None => {
            let reasons = failures.iter().filter_map(|misfits| misfits.iter().find(rules_out));
            [none].into_iter().chain(reasons.copied()).take(MOST_MISFITS).collect()
        }
    }
}
