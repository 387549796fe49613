"""Which frames are the system's, or only the means by which a program dies, and so not to blame.

Signatures depend on these lists. A change to them needs a new version in signatures.py.
"""

import re
from typing import Final

from callsites.diagnosis.naming import plain_name
from callsites.model.frames import ASYNC_ROLE, PART_ROLE, Frame
from callsites.model.mobile_systems import APPLE_NAMES

_MODULES: Final = (
    r"(?:libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|libc\+\+(?:abi|_shared)?|libunwind"
    r"|libstd|libjemalloc|libtcmalloc\w*|libmimalloc|lib(?:a|hwa|l|t|ub)san|libclang_rt|libobjc"
    r"|libdyld|libart|ld|ld64|linux-vdso|linux-gate)[-.]|libsystem_|vgpreload_|\[vdso"
    rf"|(?:{APPLE_NAMES})$"
)
_FUNCTIONS: Final = (
    # The C and C++ libraries and the sanitizers, which may be linked statically.
    r"__(?:libc_|pthread|cxa_|cxxabi|gnu_cxx::|gxx_|assert|stack_chk|fortify|\w*chk(?:_fail)?$"
    r"|(?:a|hwa|l|m|t|ub)san|sanitizer|_?interceptor_|clang_call_terminate|lll_|futex|restore_rt"
    r"|(?:mem|str|stp|wcs)[a-z]+_(?:sse|ssse|avx|evex|erms|generic|a?simd|sve)|v?[fs]?n?printf"
    r"|clone|malloc_|fdelt_|restore_sigs|block_(?:all|app)_sigs|syscall_cp|wrap_main$)"
    r"|libc_start_main_stage2$|_start_c$|_+pthread_|_int_(?:free|malloc|realloc)|_IO_|_Unwind_|std::"
    r"|operator (?:new|delete)|(?:je|tc|mi)_(?:malloc|calloc|realloc|free|sdallocx)|tcmalloc::"
    r"|(?:abort|raise|gsignal|kill|tgkill|pthread_kill|pthread_mutex_\w*lock|_start|start_thread"
    r"|clone3?|_sigtramp|malloc|calloc|realloc|c?free|malloc_printerr|malloc_consolidate|sysmalloc"
    r"|munmap_chunk|unlink_chunk|mem(?:cpy|move|set|cmp)|str(?:n?len|n?cpy|n?cmp|cat|dup))$"
    # Rust's.
    r"|_*rust_(?:panic|begin_unwind|start_panic)|__rust|__rdl_|panic_(?:abort|unwind)::"
    r"|core::(?:panicking|panic|option|result|ptr|ops|slice|str|fmt|iter|cell|num|intrinsics)::"
    r"|alloc::(?:vec|raw_vec|alloc|boxed|string|sync|rc|collections)::"
    # How well-known programs and libraries give up.
    r"|(?:_serverAssert\w*|_serverPanic|ExceptionalCondition|errfinish|V8_Fatal"
    r"|_?Py_FatalError\w*|g_assertion_message\w*"
    r"|report_vm_error|os::abort|VMError::report_and_die|v8::base::OS::Abort|qAbort|qt_assert"
    r"|node::(?:Abort|Assert|OnFatalError|OOMErrorHandler)|llvm::report_fatal_error)$"
    r"|google::LogMessage|absl::(?:\w+::)?log_internal::"
    # Android's logging, which aborts after a fatal message, and the handlers of Crashlytics.
    r"|android::base::|__android_log_|_*(?:FIR)?CLS(?:Process|Handler|Exception|Terminate|Signal)"
    # Go's runtime.
    r"|runtime\.|internal/runtime/|(?:internal/)?sync\."
)
# More of a C library that is linked statically. A program may use these names too, so they count
# only for a frame without a source file.
_STATIC_LIBRARY: Final = (
    r"_*(?:GI_+|isoc\d\d_)?(?:f(?:open|close|gets|puts|read|write|flush|seek|tell|getc|putc|ileno)|puts"
    r"|v?[fs]?n?(?:printf|scanf)|get(?:line|delim)|(?:open|read|close)dir|(?:get|set|put)env"
    r"|str(?:to(?:u?ll?|[fd]|ld|[iu]max|k)|ftime|r?chr|chrnul|str|n?len|n?cpy|n?cat|n?cmp|n?dup"
    r"|n?casecmp|c?spn|pbrk)|(?:raw)?mem(?:r?chr|p?cpy|move|set|cmp)|ato(?:[if]|ll?)|qsort"
    r"|msort_with_tmp|exit|run_exit_handlers|pthread_\w+|execute_native_thread_routine)"
    r"(?:64|_[lr]|_internal|_unlocked|_(?:sse|ssse|avx|evex|erms|generic|a?simd|sve|mte)\w*)*$"
)
# How the Linux kernel prints a stack, gives up, checks accesses, takes a fault and goes to sleep.
_KERNEL_FUNCTIONS: Final = (
    r"_*(?:dump_stack|dump_backtrace|show_stack|show_regs|sched_show_task|stack_trace_"
    r"|warn_slowpath|k[acm]?san_|kfence_|print_(?:report|address_desc)|check_(?:region|memory)"
    r"|instrument_|fortify_|(?:asm_)?exc_|die_|el1h?_|refcount_warn"
    r"|(?:do_|handle_)?(?:page|user_addr|kern_addr|kernel|translation)_fault|bad_area|do_mem_abort"
    r"|kernelmode_fixup|do_(?:error_)?trap|handle_invalid_op|bug_handler|call_break_hook|brk_hand"
    r"|list_\w+_(?:valid|report)|might_(?:re)?s|fixup_bug|(?:do_)?(?:invalid_op|general_protection)"
    r"|no_context|ubsan_|nmi_(?:cpu|trigger_cpumask)_backtrace|dump_header|oom_kill_process"
    r"|out_of_memory|warn_alloc|bad_page|kv?free$|kmem_cache_free|slab_free"
    r"|alloc_(?:frozen_)?pages|(?:vma_)?alloc_(?:\w+_)?folio|folio_(?:pre)?alloc"
    # Locks, and lockdep's checks of them.
    r"|(?:do_)?raw_(?:spin|read|write)_(?:un)?lock|(?:native_|pv_)?queued_spin_lock|mutex_lock"
    r"|rwsem_down_|down_(?:read|write)|wait_for_(?:common|completion)|spin_(?:bug|dump)$"
    r"|lock_(?:acquire|release)$|lockdep_|check_(?:noncircular|prevs?_add|deadlock|irq_usage)"
    r"|validate_chain|mark_lock|print_\w+_bug"
    r"|(?:io_|preempt_)?schedule(?:_loop|_timeout\w*|_preempt_disabled|_bug|_debug)?$)"
    r"|_*(?:v?panic|nmi_panic|warn|report_bug|handle_bug|die|oops_end|context_switch|switch_to"
    r"|check_panic_on_(?:warn|oom)|end_report|ubsan_epilogue)$"
)
_TIMER_ENTRIES: Final = frozenset(
    ["asm_sysvec_apic_timer_interrupt", "apic_timer_interrupt", "el1h_64_irq", "el1_irq"]
)
_GIVING_UP: Final = frozenset(
    ["die", "fatal", "panic", "fatal_error", "fatal_error_exit", "report_fatal"]
)
_HEADERS: Final = ("/usr/include/", "/usr/lib/gcc/", "/usr/bin/../", "/rustc/")
_CROSS_HEADERS: Final = "-linux-gnu/include/"
_MOST_REMEMBERED: Final = 30_000
_system_modules: Final[dict[str, bool]] = {}
_system_functions: Final[dict[str, bool]] = {}
_static_functions: Final[dict[str, bool]] = {}
_kernel_functions: Final[dict[str, bool]] = {}


def is_machinery(frame: Frame) -> bool:
    if frame.role is not None and frame.role != PART_ROLE:
        return frame.role != "entry" and frame.role != ASYNC_ROLE
    if frame.runtime is not None:
        return False
    module, function, file = frame.module, frame.function, frame.file
    if module is not None and _matches(_MODULES, module, _system_modules):
        return True
    if function is not None and _matches(_FUNCTIONS, plain_name(function), _system_functions):
        return True
    if function is not None and module == "vmlinux":
        return _matches(_KERNEL_FUNCTIONS, plain_name(function), _kernel_functions)
    if file is None:
        return _matches(_STATIC_LIBRARY, plain_name(function or ""), _static_functions)
    # Swift inlines its library, and the reason for each trap, as functions of this file.
    is_generated = frame.kind == "inlined" and file.endswith("<compiler-generated>")
    return is_generated or file.startswith(_HEADERS) or _CROSS_HEADERS in file


def stops_kernel(frame: Frame) -> bool:
    """Whether it is how Linux ends. In a dump, all that it has called is machinery."""
    return frame.module == "vmlinux" and frame.function in ("panic", "vpanic", "oops_end")


def takes_kernel_interrupt(frame: Frame) -> bool:
    """Whether it is where Linux enters the handler of a timer. Its caller was interrupted."""
    return frame.module == "vmlinux" and frame.function in _TIMER_ENTRIES


def may_give_up(frame: Frame) -> bool:
    """Whether it has a name that programs often give the function with which they abort."""
    function = frame.function
    return function is not None and frame.runtime is None and plain_name(function) in _GIVING_UP


def _matches(pattern: str, name: str, memo: dict[str, bool]) -> bool:
    found = memo.get(name)
    if found is None:
        if len(memo) > _MOST_REMEMBERED:
            memo.clear()
        found = re.match(pattern, name) is not None
        if len(name) < 500:
            memo[name] = found
    return found
