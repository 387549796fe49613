use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[no_mangle]
static COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline(never)]
fn sink(n: usize) -> usize {
    assert!(COUNT.fetch_add(n, SeqCst) == 0);
    COUNT.load(SeqCst)
}

#[inline(never)]
fn relay(n: usize) -> usize {
    sink(COUNT.fetch_add(n, SeqCst))
}

#[inline(never)]
fn gate(n: usize) -> usize {
    relay(COUNT.fetch_add(n, SeqCst) + 2)
}

#[inline(never)]
fn work(n: usize) -> usize {
    gate(n) + COUNT.load(SeqCst)
}

fn main() {
    COUNT.store(work(std::env::args().count()), SeqCst);
}
