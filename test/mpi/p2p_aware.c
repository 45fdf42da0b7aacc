/* Preloaded after gpmpi, it makes the MPI library seem to take device memory. */
int MPIX_Query_cuda_support(void);

int MPIX_Query_cuda_support(void)
{
    return 1;
}
