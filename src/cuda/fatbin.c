/* Embeds the compiled kernels as `const unsigned char gpmpi_fatbin[]`, for cuModuleLoadData.
 * The assembler reads the file, since a C array of its size would take long to compile. */
__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        ".globl gpmpi_fatbin\n"
        ".hidden gpmpi_fatbin\n"
        ".type gpmpi_fatbin, %object\n"
        "gpmpi_fatbin:\n"
        ".incbin \"src/cuda/kernels.fatbin\"\n"
        ".size gpmpi_fatbin, . - gpmpi_fatbin\n"
        ".popsection\n");
