SECTIONS {
  .altinstructions : { alternatives_start = .; *(.altinstructions) alternatives_end = .; }
}
INSERT AFTER .rodata;
