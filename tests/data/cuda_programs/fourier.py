import torch

signal = torch.ones(2, 64, device="cuda", requires_grad=True)
torch.fft.irfft(torch.fft.rfft(signal)).sum().backward()
torch.fft.fft2(signal.double())
torch.stft(signal, 16, window=torch.hann_window(16, device="cuda"), return_complex=True)
