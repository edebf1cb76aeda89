use futures::FutureExt;

use super::*;

const MIB: usize = 1 << 20;

struct Client {
    charge: Charge,
    close: CancellationToken,
}

fn holding(budget: &Arc<MemoryBudget>, bytes: usize, phase: Phase, trusted: bool) -> Client {
    let close = CancellationToken::new();
    let charge = budget.open(0, phase, trusted, close.clone()).unwrap();
    charge.set(bytes);
    Client { charge, close }
}

async fn ask(budget: &Arc<MemoryBudget>, bytes: usize, trusted: bool) -> Result<(), u16> {
    holding(budget, 0, Phase::Working, trusted).charge.add(bytes).await.map_err(|error| error.0.as_u16())
}

#[tokio::test(start_paused = true)]
async fn each_size_leaves_room_for_the_smaller_ones() {
    let budget = Arc::default();
    assert_eq!(ask(&budget, 160 * MIB + 1, true).await, Err(413));
    assert_eq!(ask(&budget, usize::MAX, true).await, Err(413));
    let large = holding(&budget, 160 * MIB, Phase::Working, false);
    assert_eq!((ask(&budget, 3 * MIB, true).await, ask(&budget, 2 * MIB, false).await), (Err(429), Ok(())));
    let small: Vec<_> = (0..8).map(|_| holding(&budget, 2 * MIB, Phase::Working, false)).collect();
    assert_eq!((ask(&budget, MIB, false).await, ask(&budget, MIB / 4, false).await), (Err(429), Ok(())));
    assert!(small.iter().chain([&large]).all(|client| !client.close.is_cancelled()));
    drop((large, small));
    assert_eq!(budget.used(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_tiny_request_evicts_the_longest_transfer_at_once_and_spares_a_held_binding() {
    let budget = Arc::default();
    let held = holding(&budget, MIB, Phase::Working, false);
    let connection = holding(&budget, MIB, Phase::Connected, false);
    let mut stalled = Vec::new();
    while budget.used() < TOTAL {
        sleep(Duration::from_millis(1)).await;
        stalled.push(holding(&budget, MIB, Phase::Transferring, false));
    }
    let began = Instant::now();
    assert_eq!((ask(&budget, 1000, false).await, ask(&budget, 1000, false).await), (Ok(()), Ok(())));
    assert_eq!(began.elapsed(), Duration::ZERO);
    let closed = stalled.iter().enumerate().filter(|(_, client)| client.close.is_cancelled());
    assert_eq!(closed.map(|(index, _)| index).collect::<Vec<_>>(), [0]);
    assert!(!held.close.is_cancelled() && !connection.close.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_large_transfer_yields_only_once_it_is_overdue_or_to_a_trusted_client() {
    let budget = Arc::default();
    let transfer = |trusted| {
        let Client { charge, close } = holding(&budget, 128 * MIB, Phase::Transferring, trusted);
        tokio::spawn(close.clone().cancelled_owned().map(|()| drop(charge)));
        close
    };
    let list = transfer(false);
    assert_eq!((ask(&budget, 100 * MIB, false).await, list.is_cancelled()), (Err(429), false));
    sleep(Duration::from_secs(7)).await;
    let began = Instant::now();
    assert_eq!((ask(&budget, 100 * MIB, false).await, list.is_cancelled()), (Ok(()), true));
    assert!(began.elapsed() >= PURGE_DELAY);

    for is_trusted in [false, true] {
        let list = transfer(is_trusted);
        assert_eq!(ask(&budget, 100 * MIB, true).await.is_ok(), !is_trusted);
        assert_eq!(list.is_cancelled(), !is_trusted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_waits_for_room_and_closes_nothing() {
    let budget = Arc::default();
    let call = async || {
        let client = holding(&budget, 20_000, Phase::Working, false);
        client.charge.add(MIB).await.unwrap();
        assert!(budget.used() <= TOTAL);
        sleep(Duration::from_millis(100)).await;
        client.close.is_cancelled()
    };
    assert_eq!(futures::future::join_all((0..600).map(|_| call())).await, [false; 600]);
}

#[tokio::test(start_paused = true)]
async fn open_connections_never_hold_more_than_the_budget() {
    for seed in 0..10 {
        let (budget, mut rng) = (Arc::default(), fastrand::Rng::with_seed(seed));
        let mut clients: Vec<Client> = Vec::new();
        for _ in 0..300 {
            let client = holding(&budget, 0, Phase::Transferring, rng.u8(..10) == 0);
            let bytes = 1 << rng.u32(10..28);
            if client.charge.add(bytes).await.is_ok() {
                client.charge.enter(if rng.u8(..4) == 0 { Phase::Working } else { Phase::Transferring });
                clients.push(client);
            } else {
                assert!(SizeClass::of(bytes) != SizeClass::Tiny);
                drop(client);
            }
            clients.retain(|client| !client.close.is_cancelled() && rng.u8(..50) > 0);
            assert_eq!(clients.iter().map(|client| client.charge.held()).sum::<usize>(), budget.used());
            assert!(budget.used() <= TOTAL, "seed {seed}");
        }
    }
}
