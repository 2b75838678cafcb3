//! Limits how fast an address may try passwords.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// So many wrong ones are taken at once, and then one in each `PAUSE`.
const BURST: u32 = 10;
const PAUSE: Duration = Duration::from_secs(3);
/// Further addresses share one allowance.
const MAX_ADDRESSES: usize = 10_000;

/// For each address, when its wrong guesses will all be forgotten.
#[derive(Default)]
pub struct Guesses(Mutex<HashMap<Option<IpAddr>, Instant>>);

/// Whoever has one IPv6 address has its whole network.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        other => other,
    }
}

impl Guesses {
    /// Fails with the time to wait. Then not even the right password is tried, or guessing could go on.
    pub fn make<T>(
        &self,
        address: IpAddr,
        now: Instant,
        guess: impl FnOnce() -> Option<T>,
    ) -> Result<Option<T>, Duration> {
        let (mut debts, own) = (self.0.lock(), Some(network(address)));
        if debts.len() >= MAX_ADDRESSES {
            debts.retain(|_, until| *until > now);
        }
        let key = own.filter(|_| debts.len() < MAX_ADDRESSES || debts.contains_key(&own));
        let debt = debts.get(&key).map_or(Duration::ZERO, |until| until.saturating_duration_since(now));
        let wait = debt.saturating_sub(PAUSE * (BURST - 1));
        if !wait.is_zero() {
            return Err(wait);
        }
        let found = guess();
        debts.extend(found.is_none().then(|| (key, now + debt + PAUSE)));
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_guesses_hold_up_their_own_network_for_a_while() {
        let (guesses, start) = (Guesses::default(), Instant::now());
        let guess = |last: u128, seconds, is_right: bool| {
            let address = Ipv6Addr::from_bits(last).into();
            guesses.make(address, start + Duration::from_secs(seconds), || is_right.then_some(()))
        };
        (0..100).for_each(|_| assert_eq!(guess(1, 0, true), Ok(Some(()))));
        (0..10).for_each(|host| assert_eq!(guess(host, 0, false), Ok(None)));
        assert_eq!(guess(1, 1, true), Err(Duration::from_secs(2)));
        assert_eq!(guess(1 << 64, 1, true), Ok(Some(())));
        assert_eq!([guess(1, 3, false), guess(1, 3, false)], [Ok(None), Err(PAUSE)]);
        assert_eq!(guess(1, 6, true), Ok(Some(())));
    }
}
