use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::*;

const MB: usize = 1 << 20;

type Reservation<'a> = Pin<Box<dyn Future<Output = Lease> + 'a>>;

fn poll(reservation: &mut Reservation<'_>) -> Option<Lease> {
    match reservation.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(lease) => Some(lease),
        Poll::Pending => None,
    }
}

fn try_reserve(account: &Account, bytes: usize) -> Option<Lease> {
    poll(&mut (Box::pin(account.reserve(bytes)) as Reservation))
}

fn waiting(account: &Account, bytes: usize) -> Reservation<'_> {
    let mut reservation: Reservation = Box::pin(account.reserve(bytes));
    assert!(poll(&mut reservation).is_none());
    reservation
}

fn take_all(account: &Account) -> Vec<Lease> {
    std::iter::from_fn(|| try_reserve(account, MB)).collect()
}

#[test]
fn encryption_takes_room_but_never_that_of_the_largest_reservation() {
    let ledger = Ledger::new(64 * MB);
    let (account, gauge) = (ledger.account(), ledger.encryption_gauge());
    let alone = take_all(&account).len();
    gauge.store(20 * MB, Relaxed);
    assert_eq!(ledger.usage().used_bytes, 20 * MB);
    assert_eq!(take_all(&account).len(), alone - 16);

    gauge.store(1000 * MB, Relaxed);
    for capacity in [64 * MB, 9 * MB, MIN_CAPACITY_BYTES] {
        ledger.set_capacity(capacity);
        assert!(try_reserve(&account, 4 * MB).is_some());
    }
}

#[test]
fn a_newcomer_finds_room_beside_a_greedy_account_and_ends_with_an_equal_part() {
    let ledger = Ledger::new(64 * MB);
    let (greedy, small) = (ledger.account(), ledger.account());
    let mut leases = VecDeque::from(take_all(&greedy));
    assert_eq!(greedy.held_bytes(), 45 * MB);
    assert!(try_reserve(&small, MB).is_some());

    for _ in 0..500 {
        leases.pop_front();
        leases.extend(take_all(&greedy));
        leases.extend(try_reserve(&small, MB));
    }
    assert!(greedy.held_bytes().abs_diff(small.held_bytes()) <= 4 * MB);
}

#[test]
fn a_spare_buffer_is_paid_for_and_refused_while_anyone_waits() {
    let ledger = Ledger::new(64 * MB);
    let (greedy, small) = (ledger.account(), ledger.account());
    let lease = try_reserve(&small, 1).unwrap();
    let spare = lease.spare_buffer(4096);
    assert_eq!(small.held_bytes(), 4097);

    drop(spare);
    let (_leases, _waiter) = (take_all(&greedy), waiting(&greedy, MB));
    assert!(lease.spare_buffer(4096).is_none());
}

#[test]
fn the_reserve_is_left_however_many_accounts_want_more() {
    let ledger = Ledger::new(64 * MB);
    let _leases: Vec<_> = (0..100).flat_map(|_| take_all(&ledger.account())).collect();
    assert_eq!(ledger.usage().used_bytes, 56 * MB);
    let ordinary = ledger.account();
    let _blocked = waiting(&ordinary, MB);
    assert_eq!(take_all(&ledger.privileged_account()).len(), 8);
}

#[test]
fn the_reserve_is_there_when_others_hold_more_than_a_shrunken_capacity() {
    let ledger = Ledger::new(64 * MB);
    let _leases = take_all(&ledger.account());
    ledger.set_capacity(8 * MB);
    assert_eq!(take_all(&ledger.privileged_account()).len(), 3);
}

#[test]
fn small_reservations_do_not_starve_a_large_one() {
    let ledger = Ledger::new(8 * MB);
    let mut leases: Vec<_> = (0..5).flat_map(|_| try_reserve(&ledger.account(), MB)).collect();
    let (large, small) = (ledger.account(), ledger.account());
    let mut large = waiting(&large, 2 * MB);
    leases.pop();
    assert!(try_reserve(&small, 1).is_none());
    leases.pop();
    assert!(poll(&mut large).is_some());
}

#[test]
fn pooled_memory_is_not_used_memory() {
    let ledger = Ledger::new(64 * MB);
    let account = ledger.account();
    let fill = |length| {
        std::iter::from_fn(|| Some(try_reserve(&account, Buffer::cost(length))?.buffer(length)))
            .collect::<Vec<_>>()
    };
    drop(fill(MB));
    assert_eq!((ledger.usage().used_bytes, ledger.usage().pooled_bytes), (0, 45 * MB));

    let of_another_size = fill(MB / 2);
    let usage = ledger.usage();
    assert_eq!(of_another_size.len(), 89);
    assert!(usage.used_bytes + usage.pooled_bytes <= usage.capacity_bytes);
}

#[test]
fn a_shared_buffer_stays_reserved_until_its_last_slice_goes() {
    let ledger = Ledger::new(8 * MB);
    let slice = try_reserve(&ledger.account(), MB).unwrap().buffer(5000).freeze().slice(..1);
    assert_eq!(ledger.usage().used_bytes, 8192);
    drop(slice);
    assert_eq!(ledger.usage().used_bytes, 0);
}

#[test]
fn a_copy_keeps_only_its_own_part_of_a_lease() {
    let ledger = Ledger::new(8 * MB);
    let copy = try_reserve(&ledger.account(), MB).unwrap().copy(b"four");
    assert_eq!((&*copy, ledger.usage().used_bytes), (&b"four"[..], 4 + COPY_OVERHEAD_BYTES));
}

#[test]
fn the_capacity_changes_live() {
    let ledger = Ledger::new(64 * MB);
    let reclaims = Arc::new(AtomicUsize::new(0));
    let counter = reclaims.clone();
    ledger.on_reclaim(move || _ = counter.fetch_add(1, Relaxed));
    let (holder, other) = (ledger.account(), ledger.account());
    let _held = try_reserve(&holder, 20 * MB).unwrap();

    ledger.set_capacity(16 * MB);
    assert_eq!(reclaims.load(Relaxed), 1);
    let mut blocked = waiting(&other, MB);
    assert_eq!(reclaims.load(Relaxed), 2);
    ledger.set_capacity(32 * MB);
    assert!(poll(&mut blocked).is_some());
}

#[test]
fn a_cancelled_reservation_leaks_nothing() {
    let ledger = Ledger::new(8 * MB);
    let account = ledger.account();
    let leases = take_all(&account);
    let (before_the_grant, after_the_grant) = (waiting(&account, MB), waiting(&account, MB));
    drop((before_the_grant, leases, after_the_grant));
    assert_eq!((ledger.usage().used_bytes, ledger.usage().waiting), (0, 0));
}

#[test]
fn a_reservation_that_is_given_up_holds_up_nobody() {
    let ledger = Ledger::new(8 * MB);
    let (holder, other) = (ledger.account(), ledger.account());
    let _held = try_reserve(&holder, 3 * MB).unwrap();
    let (large, mut small) = (waiting(&other, 4 * MB), waiting(&other, MB));
    drop(large);
    assert!(poll(&mut small).is_some());
    assert_eq!(ledger.usage().waiting, 0);
}

#[test]
fn optional_buffers_take_at_most_a_sixteenth() {
    let account = Ledger::new(64 << 20).account();
    let taken = Vec::from_iter(std::iter::from_fn(|| account.optional_buffer(1 << 20)).take(64));
    assert_eq!(taken.len(), 4);
}
