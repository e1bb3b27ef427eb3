//! Splits a long read, such as making the mip tail of a picture that has no stored levels, into short
//! steps that many workers can run.
//!
//! A step decodes one large stored tile, or makes one tile of a missing level. The steps of one pyramid
//! form a dependency graph, which is explored depth first and only as far as workers need steps. So a
//! pass over a terabyte holds a few tiles for each level. Each result is handed to the steps that need
//! it, and also goes into the cache, where it outlives a pass that is cancelled.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::Pyramid;
use super::cache::Key;
use super::reading::{Inputs, Part};
use crate::texture::Region;
use crate::{Error, Result};

/// The graph is explored no further while this many large steps are waiting for a worker.
const LARGE_STEPS_AHEAD: usize = 32;
/// One step in this many comes from the oldest goal, so that newer goals cannot starve it.
const OLDEST_SHARE: u32 = 8;
/// A source whose first steps all find nothing readable is given up after this many.
const HOPELESS_STEPS: u32 = 256;
/// Each step that succeeds earns the pass one retry of a step, up to this many. So a source that fails
/// now and then costs only those steps, and one that is down soon fails its goals.
const MOST_RETRIES: u32 = 8;

/// Names a step to [`Pass::finish`].
#[derive(Clone, Copy)]
pub(crate) struct StepId {
    pub(super) key: Key,
    invalidations: u64,
}

/// Work for [`Pyramid::run_step`].
pub(crate) struct Step {
    pub id: StepId,
    pub inputs: Inputs,
    /// What one call of the source may have to decode.
    pub bytes: u64,
}

/// A read that is waiting for tiles, or a tile that is waiting for finer ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name<G> {
    Goal(G),
    Tile(Key),
}

struct Node<G> {
    inputs: FxHashMap<Key, Part>,
    missing: Vec<Key>,
    needed_by: Vec<Name<G>>,
    /// Its inputs have been looked for.
    is_explored: bool,
    /// It can do with inputs that have holes. Only a goal cannot.
    may_patch: bool,
}

impl<G> Node<G> {
    fn new(may_patch: bool) -> Self {
        let (inputs, missing, needed_by) = Default::default();
        Self { inputs, missing, needed_by, is_explored: false, may_patch }
    }
}

/// The steps that some reads of one pyramid are waiting for. The caller names each read by a goal, `G`.
///
/// It holds decoded tiles, so it must be dropped when the pyramid is invalidated.
pub(crate) struct Pass<G> {
    nodes: FxHashMap<Name<G>, Node<G>>,
    /// The newest are at the back. Like the queues below, it can name nodes that are gone.
    unexplored: VecDeque<Key>,
    ready: VecDeque<Key>,
    ready_large: VecDeque<Key>,
    reached: VecDeque<G>,
    invalidations: u64,
    turns: u32,
    retries: u32,
    /// How many steps have found nothing readable, or `None` once one has.
    barren_steps: Option<u32>,
}

impl<G: Copy + Eq + Hash> Pass<G> {
    pub fn new(pyramid: &Pyramid) -> Self {
        Self {
            nodes: FxHashMap::default(),
            unexplored: VecDeque::new(),
            ready: VecDeque::new(),
            ready_large: VecDeque::new(),
            reached: VecDeque::new(),
            invalidations: pyramid.invalidations(),
            turns: 0,
            retries: 2,
            barren_steps: Some(0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn goals(&self) -> impl Iterator<Item = G> {
        self.nodes.keys().filter_map(|name| match name {
            Name::Goal(goal) => Some(*goal),
            Name::Tile(_) => None,
        })
    }

    /// Adds a read of these regions of levels. If the cache has all that it needs, that is returned at
    /// once. Otherwise the goal comes out of [`take_reached`](Self::take_reached) later.
    pub fn add_goal(
        &mut self,
        pyramid: &Pyramid,
        goal: G,
        regions: impl Iterator<Item = (u32, Region)>,
        may_patch: bool,
    ) -> Option<Inputs> {
        let name = Name::Goal(goal);
        self.nodes.insert(name, Node::new(may_patch));
        let needs = regions.flat_map(|(level, region)| pyramid.needs_of_read(level, region));
        self.link(pyramid, name, needs.collect(), false).then(|| self.take_goal(goal)).flatten()
    }

    /// Drops a goal, and the steps that nothing else needs.
    pub fn remove_goal(&mut self, goal: G) {
        self.remove(Name::Goal(goal));
    }

    /// Explores the graph until a step is ready, if any can be.
    pub fn prepare(&mut self, pyramid: &Pyramid) {
        let nodes = &self.nodes;
        let is_gone = |key: &mut Key| !is_ready(nodes, key);
        while self.ready.pop_front_if(is_gone).is_some() {}
        while self.ready_large.pop_front_if(is_gone).is_some() {}
        while self.reached.pop_front_if(|goal| !nodes.contains_key(&Name::Goal(*goal))).is_some() {}

        let from_oldest = self.turns % OLDEST_SHARE == OLDEST_SHARE - 1;
        while self.ready.is_empty() && self.ready_large.len() < LARGE_STEPS_AHEAD {
            let next =
                if from_oldest { self.unexplored.pop_front() } else { self.unexplored.pop_back() };
            let Some(key) = next else { return };
            if self.nodes.get(&Name::Tile(key)).is_none_or(|node| node.is_explored) {
                continue;
            }
            if self.link(pyramid, Name::Tile(key), pyramid.needs_of_step(key), from_oldest) {
                let is_large = pyramid.planes.is_large(key.plane);
                if is_large { &mut self.ready_large } else { &mut self.ready }.push_back(key);
            }
        }
    }

    pub fn has_reached(&self) -> bool {
        !self.reached.is_empty()
    }

    pub fn has_step(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_large_step(&self) -> bool {
        !self.ready_large.is_empty()
    }

    /// A goal that has all of its inputs.
    pub fn take_reached(&mut self) -> Option<(G, Inputs)> {
        let goal = self.reached.pop_front()?;
        Some((goal, self.take_goal(goal)?))
    }

    pub fn take_step(&mut self, pyramid: &Pyramid, is_large: bool) -> Option<Step> {
        let key = if is_large { &mut self.ready_large } else { &mut self.ready }.pop_front()?;
        let parts = self.nodes.get(&Name::Tile(key))?.inputs.clone();
        let invalidations = self.invalidations;
        self.turns = self.turns.wrapping_add(1);
        Some(Step {
            id: StepId { key, invalidations },
            inputs: Inputs { parts, invalidations },
            bytes: pyramid.planes.bytes(key.region),
        })
    }

    /// Has a step run again, whose failure may pass. Returns false if the pass has no retry left.
    pub fn retry(&mut self, pyramid: &Pyramid, step: StepId) -> bool {
        if self.retries == 0 || step.invalidations != self.invalidations {
            return false;
        }
        self.retries -= 1;
        pyramid.cache.forget_failures(pyramid.id, Error::is_transient);
        let is_large = pyramid.planes.is_large(step.key.plane);
        if is_large { &mut self.ready_large } else { &mut self.ready }.push_back(step.key);
        true
    }

    /// Takes in a step's result. Returns the goals that have failed because of it, and why.
    pub fn finish(&mut self, step: StepId, result: Result<Part>) -> Vec<(G, Error)> {
        let name = Name::Tile(step.key);
        if step.invalidations != self.invalidations || !self.nodes.contains_key(&name) {
            return Vec::new();
        }
        let part = match result {
            Ok(part) => part,
            Err(error) => return self.fail_goals_above(name, &error, true),
        };
        self.retries = (self.retries + 1).min(MOST_RETRIES);
        let (hole, has_texels) = match &part {
            Part::Whole(_) => (None, true),
            Part::Patched(_, coverage) => (coverage.hole.clone(), coverage.has_texels),
            Part::Unreadable(error) => (Some(error.clone()), false),
        };
        self.barren_steps = self.barren_steps.filter(|_| !has_texels).map(|steps| steps + 1);
        let is_hopeless = self.barren_steps.is_some_and(|steps| steps >= HOPELESS_STEPS);
        let failed = hole.map(|error| self.fail_goals_above(name, &error, is_hopeless));

        for parent in self.remove(name).map(|node| node.needed_by).unwrap_or_default() {
            let Some(node) = self.nodes.get_mut(&parent) else { continue };
            node.missing.retain(|&key| key != step.key);
            node.inputs.insert(step.key, part.clone());
            match parent {
                _ if !node.missing.is_empty() => {}
                Name::Goal(goal) => self.reached.push_back(goal),
                // It goes first, since it frees the memory of its inputs.
                Name::Tile(key) => self.ready.push_front(key),
            }
        }
        failed.unwrap_or_default()
    }

    fn take_goal(&mut self, goal: G) -> Option<Inputs> {
        let parts = self.nodes.remove(&Name::Goal(goal))?.inputs;
        Some(Inputs { parts, invalidations: self.invalidations })
    }

    /// Gives a node those of its `needs` that are cached, and makes it wait for the others. Returns
    /// whether it has them all.
    fn link(&mut self, pyramid: &Pyramid, name: Name<G>, needs: Vec<Key>, at_front: bool) -> bool {
        let (mut inputs, mut missing) = (FxHashMap::default(), Vec::new());
        // In reverse, so that they come off the stack in the order in which a file stores them.
        for key in needs.into_iter().rev() {
            if let Some(texels) = pyramid.cache.find(&key) {
                inputs.insert(key, Part::Whole(texels));
                continue;
            }
            let child = self.nodes.entry(Name::Tile(key)).or_insert_with(|| Node::new(true));
            if child.needed_by.last() == Some(&name) {
                continue;
            }
            child.needed_by.push(name);
            missing.push(key);
            // One that another node found first is pushed again, or this node would hold its other
            // inputs until the search got there.
            match (child.is_explored, at_front) {
                (true, _) => {}
                (false, true) => self.unexplored.push_front(key),
                (false, false) => self.unexplored.push_back(key),
            }
        }
        let Some(node) = self.nodes.get_mut(&name) else { return false };
        (node.inputs, node.missing, node.is_explored) = (inputs, missing, true);
        node.missing.is_empty()
    }

    /// Removes a node, and those beneath it that nothing else needs.
    fn remove(&mut self, name: Name<G>) -> Option<Node<G>> {
        let node = self.nodes.remove(&name)?;
        for child in node.missing.iter().map(|&key| Name::Tile(key)) {
            let Some(Node { needed_by, .. }) = self.nodes.get_mut(&child) else { continue };
            needed_by.retain(|&other| other != name);
            if needed_by.is_empty() {
                self.remove(child);
            }
        }
        Some(node)
    }

    /// Removes and returns the goals that depend on a node. Those that can do with holes are spared,
    /// unless `is_fatal`.
    fn fail_goals_above(
        &mut self,
        start: Name<G>,
        error: &Error,
        is_fatal: bool,
    ) -> Vec<(G, Error)> {
        let mut above = vec![start];
        let mut seen = rustc_hash::FxHashSet::default();
        let mut failed = Vec::new();
        while let Some(name) = above.pop() {
            let Some(node) = self.nodes.get(&name).filter(|_| seen.insert(name)) else { continue };
            above.extend(&node.needed_by);
            if let Name::Goal(goal) = name
                && (is_fatal || !node.may_patch)
            {
                failed.push((goal, error.clone()));
            }
        }
        failed.iter().for_each(|&(goal, _)| self.remove_goal(goal));
        failed
    }
}

fn is_ready<G: Eq + Hash>(nodes: &FxHashMap<Name<G>, Node<G>>, key: &Key) -> bool {
    nodes.get(&Name::Tile(*key)).is_some_and(|node| node.is_explored && node.missing.is_empty())
}
