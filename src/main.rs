mod allocator;

fn main() -> std::process::ExitCode {
    allocator::configure();
    berth::run()
}
