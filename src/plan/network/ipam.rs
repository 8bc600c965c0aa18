//! Handing out pod CIDRs: one block from each cluster CIDR for every Node.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::Range,
};

use ipnet::IpNet;

use crate::{
    model::{ids::Uid, node::Node, problem::ConditionType::PodCidrUnavailable, time::Now, write::Write},
    plan::Plan,
    timing,
};

/// A cluster CIDR, cut into blocks of one size.
#[derive(Clone, Debug)]
pub struct CidrPool {
    cidr: IpNet,
    block_prefix: u8,
    /// How many holders overlap each block. Nodes from before a change of mask can share one.
    holders: Vec<u32>,
    cursor: usize,
    pub stats: Stats,
}

/// A pool's figures for the metrics. All but `used` count since they were last taken.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub used: usize,
    pub allocations: u64,
    pub releases: u64,
    /// How many taken blocks each allocation has passed over.
    pub tries: Vec<usize>,
}

/// Why a mask size does not suit the cluster's range.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidMask {
    #[error("/{0} blocks do not fit in {1}; use a size from {a} to {b}", a = .1.prefix_len(), b = .1.max_prefix_len())]
    DoesNotFit(u8, IpNet),
    #[error("/{0} is more than {2} bits longer than {1}; use a smaller range or larger blocks")]
    TooManyBlocks(u8, IpNet, u8),
}

fn number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl CidrPool {
    pub fn new(cidr: IpNet, block_prefix: u8) -> Result<Self, InvalidMask> {
        if !(cidr.prefix_len()..=cidr.max_prefix_len()).contains(&block_prefix) {
            return Err(InvalidMask::DoesNotFit(block_prefix, cidr));
        }
        let bits = block_prefix - cidr.prefix_len();
        let most = if cidr.addr().is_ipv4() { 24 } else { 16 };
        if bits > most {
            return Err(InvalidMask::TooManyBlocks(block_prefix, cidr, most));
        }
        Ok(Self { cidr: cidr.trunc(), block_prefix, holders: vec![0; 1 << bits], cursor: 0, stats: Stats::default() })
    }

    pub fn cidr(&self) -> IpNet {
        self.cidr
    }

    pub fn capacity(&self) -> usize {
        self.holders.len()
    }

    fn host_bits(&self) -> u32 {
        (self.cidr.max_prefix_len() - self.block_prefix).into()
    }

    fn overlapped_by(&self, cidr: &IpNet) -> Range<usize> {
        let index = |ip: IpAddr| (number(ip) - number(self.cidr.network())).unbounded_shr(self.host_bits()) as usize;
        if cidr.contains(&self.cidr) {
            0..self.capacity()
        } else if self.cidr.contains(cidr) {
            index(cidr.network())..index(cidr.broadcast()) + 1
        } else {
            0..0
        }
    }

    fn hold(&mut self, cidr: &IpNet) {
        let blocks = self.overlapped_by(cidr);
        for holders in &mut self.holders[blocks] {
            *holders += 1;
            if *holders == 1 {
                self.stats.used += 1;
                self.stats.allocations += 1;
            }
        }
    }

    fn release(&mut self, cidr: &IpNet) {
        let blocks = self.overlapped_by(cidr);
        for holders in &mut self.holders[blocks] {
            *holders -= 1;
            if *holders == 0 {
                self.stats.used -= 1;
                self.stats.releases += 1;
            }
        }
    }

    /// The next free block after the last one handed out, so that a released one rests before it is used again.
    fn next_free(&mut self) -> Option<IpNet> {
        let tries = (0..self.capacity()).find(|tries| self.holders[(self.cursor + tries) % self.capacity()] == 0)?;
        let index = (self.cursor + tries) % self.capacity();
        self.cursor = index + 1;
        self.stats.tries.push(tries);
        let start = number(self.cidr.network()) + (index as u128).unbounded_shl(self.host_bits());
        let start = match self.cidr {
            IpNet::V4(_) => IpAddr::V4(Ipv4Addr::from_bits(start as u32)),
            IpNet::V6(_) => IpAddr::V6(Ipv6Addr::from_bits(start)),
        };
        IpNet::new(start, self.block_prefix).ok()
    }
}

/// Which blocks are taken, and by which Nodes.
#[derive(Clone, Debug)]
pub struct Allocator {
    pub pools: Vec<CidrPool>,
    /// What each Node has, or has been promised. A promise stands until the Node is seen with CIDRs or is gone,
    /// because a write that seemed to fail may have landed.
    held: BTreeMap<Uid, Vec<IpNet>>,
}

impl Allocator {
    pub fn new(mut pools: Vec<CidrPool>, reserved: &[IpNet]) -> Self {
        for pool in &mut pools {
            for cidr in reserved {
                pool.hold(cidr);
            }
        }
        Self { pools, held: BTreeMap::new() }
    }

    /// Records the CIDRs that a Node has, in place of any that it was promised.
    pub fn mark(&mut self, node: &Uid, cidrs: &[IpNet]) {
        for pool in &mut self.pools {
            for cidr in cidrs {
                pool.hold(cidr);
            }
        }
        self.release(node);
        self.held.insert(node.clone(), cidrs.to_vec());
    }

    pub fn release(&mut self, node: &Uid) {
        for cidr in self.held.remove(node).unwrap_or_default() {
            for pool in &mut self.pools {
                pool.release(&cidr);
            }
        }
    }

    /// Reserves a block for the Node in every pool, or in none. The error is the cluster CIDR that has run out.
    pub fn promise(&mut self, node: &Uid) -> Result<Vec<IpNet>, IpNet> {
        if let Some(cidrs) = self.held.get(node) {
            return Ok(cidrs.clone());
        }
        if let Some(full) = self.pools.iter().find(|pool| pool.stats.used == pool.capacity()) {
            return Err(full.cidr);
        }
        let cidrs: Vec<IpNet> = self.pools.iter_mut().filter_map(CidrPool::next_free).collect();
        self.mark(node, &cidrs);
        Ok(cidrs)
    }
}

/// Whether the Node is ours and still has to be given pod CIDRs.
pub fn needs_cidrs(node: &Node) -> bool {
    node.is_ours()
        && !node.deleting
        && node.pod_cidrs.is_empty()
        && (node.provider.is_some() || node.is_uninitialized())
}

pub fn plan(node: &Node, allocator: &mut Allocator, now: Now) -> Plan {
    let mut plan = Plan::default();
    if !needs_cidrs(node) {
        if node.is_ours() {
            plan.clear_condition(node, PodCidrUnavailable);
        }
        return plan;
    }
    match allocator.promise(&node.uid) {
        Ok(cidrs) => plan.write(Write::PodCidrs(cidrs)),
        Err(full) => {
            let message = format!("Every block of {full} is taken. Remove Nodes, or widen --cluster-cidr.");
            plan.set_problem(node, PodCidrUnavailable, "CIDRNotAvailable", message);
            plan.every(timing::POD_CIDR_RETRY, now);
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    #[test]
    fn impossible_masks_are_refused() {
        for (cidr, prefix) in [("10.0.0.0/16", 15), ("10.0.0.0/16", 33), ("fd00::/40", 64), ("0.0.0.0/0", 32)] {
            assert!(CidrPool::new(net(cidr), prefix).is_err(), "/{prefix} in {cidr}");
        }
    }

    #[test]
    fn marking_twice_counts_once() {
        let mut allocator = Allocator::new(vec![CidrPool::new(net("10.0.0.0/22"), 24).unwrap()], &[]);
        for _ in 0..2 {
            allocator.mark(&"a".into(), &[net("10.0.1.0/24")]);
        }
        allocator.release(&"a".into());
        let Stats { used, allocations, releases, .. } = allocator.pools[0].stats;
        assert_eq!((used, allocations, releases), (0, 1, 1));
    }

    #[derive(Clone, Debug)]
    enum Step {
        Promise,
        Release,
        Mark(IpNet),
    }

    fn step() -> impl Strategy<Value = (Uid, Step)> {
        let stray = (0..12, 0..2, 21..=25).prop_map(|(third, half, prefix)| {
            Step::Mark(net(&format!("10.0.{third}.{}/{prefix}", half * 128)).trunc())
        });
        let step = prop_oneof![4 => Just(Step::Promise), 2 => Just(Step::Release), 1 => stray];
        ("[a-j]".prop_map(|name| Uid::from(name.as_str())), step)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// The model keeps a plain list of who has what, and searches every block each time.
        #[test]
        fn agrees_with_a_naive_model(steps in prop::collection::vec(step(), 0..60), v6_prefix in 62..=64u8) {
            let ranges = [(net("10.0.0.0/21"), 24), (net("fd00::/60"), v6_prefix)];
            let service = net("10.0.2.128/25");
            let pools = ranges.map(|(cidr, prefix)| CidrPool::new(cidr, prefix).unwrap());
            let mut allocator = Allocator::new(pools.into(), &[service]);
            let mut model: BTreeMap<Uid, Vec<IpNet>> = BTreeMap::new();
            let free = |model: &BTreeMap<Uid, Vec<IpNet>>| ranges.map(|(cidr, prefix)| {
                let taken: Vec<_> = model.values().flatten().chain([&service]).collect();
                let is_free = |block: &IpNet| taken.iter().all(|t| !t.contains(block) && !block.contains(*t));
                cidr.subnets(prefix).unwrap().filter(is_free).collect::<Vec<_>>()
            });
            for (node, step) in steps {
                match step {
                    Step::Mark(cidr) => {
                        allocator.mark(&node, &[cidr]);
                        model.insert(node, vec![cidr]);
                    }
                    Step::Release => {
                        allocator.release(&node);
                        model.remove(&node);
                    }
                    Step::Promise => match (allocator.promise(&node), model.get(&node), free(&model)) {
                        (outcome, Some(held), _) => prop_assert_eq!(outcome, Ok(held.clone())),
                        (Err(_), None, free) => prop_assert!(free.iter().any(Vec::is_empty)),
                        (Ok(cidrs), None, [v4, v6]) => {
                            prop_assert!(cidrs.len() == 2 && v4.contains(&cidrs[0]) && v6.contains(&cidrs[1]));
                            model.insert(node, cidrs);
                        }
                    },
                }
                for (pool, free) in allocator.pools.iter().zip(free(&model)) {
                    prop_assert_eq!(pool.capacity() - pool.stats.used, free.len());
                }
            }
        }
    }
}
