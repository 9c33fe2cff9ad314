module quorate.example/quorate

go 1.23
